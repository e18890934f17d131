import { MODELS, type Part, RULES } from './survey.ts';

type Fields = Record<string, unknown>;

interface Renaming {
  pattern: RegExp;
  replacement: string;
  reshapes: boolean;
  /** The rule applies to what follows one of these. */
  scopes: string[];
}

const joined = (...names: string[]) => names.filter(Boolean).join('.');

/** The inner models of a class, with those that the config swaps replaced. */
function partsOf(className: string, modelType: string, config: Fields, depth = 0): Part[] {
  const { base = '', prefix = '', parts = {} } = MODELS.get(modelType) ?? {};
  const under = (path: string, inner: Part[]) => inner.map(([own, ...rest]): Part => [joined(path, own), ...rest]);
  const isListed = Object.hasOwn(parts, className) || className === base || !base;
  const usual = isListed
    ? (parts[className] ?? [])
    : under(prefix, [['', base, modelType, null], ...(parts[base] ?? [])]);
  const swapped: string[] = [];
  return usual.flatMap((part): Part[] => {
    const [path, , usualType, key] = part;
    if (swapped.some((outer) => path.startsWith(`${outer}.`))) return [];
    const inner = (key ? config[key] : undefined) as Fields | undefined;
    const type = inner?.model_type;
    if (!inner || typeof type !== 'string' || type === usualType || depth > 8) return [part];
    swapped.push(path);
    const innerClass = MODELS.get(type)?.base ?? '';
    return [[path, innerClass, type, key], ...under(path, partsOf(innerClass, type, inner, depth + 1))];
  });
}

/** The rules that transformers applies to a model's keys, in its order: the model's own, then each inner model's. */
function renamingsOf(className: string, modelType: string, config: Fields): Renaming[] {
  const prefix = MODELS.get(modelType)?.prefix ?? '';
  const claims: { path: string; name: string }[] = [];
  const parts: Part[] = [
    ['', className, modelType, null],
    ...partsOf(className, modelType, config),
    ['', 'legacy', '', null],
  ];
  return parts.flatMap(([path, partClass, partType]) => {
    const name = RULES.has(partClass) ? partClass : partType;
    if (claims.some((claim) => claim.name === name && (claim.path === '' || path.startsWith(`${claim.path}.`))))
      return [];
    claims.push({ path, name });
    const scope = path === prefix ? '' : path.startsWith(`${prefix}.`) ? path.slice(prefix.length + 1) : path;
    const scopes = path === '' ? [''] : [joined(prefix, scope), scope].map((start) => start && `${start}.`);
    return (RULES.get(name) ?? []).map(([pattern, replacement, reshapes = false]) => ({
      pattern: new RegExp(pattern),
      replacement: replacement.replaceAll('\\1', '$1'),
      reshapes,
      scopes,
    }));
  });
}

function apply({ pattern, replacement, scopes }: Renaming, key: string): string | undefined {
  const scope = scopes.find((start) => key.startsWith(start));
  const rest = key.slice(scope?.length);
  return scope !== undefined && pattern.test(rest) ? scope + rest.replace(pattern, replacement) : undefined;
}

export interface Renamed {
  /** The key after each rule that changed it, from the checkpoint's own to the loaded model's. */
  steps: string[];
  /** The parameters that it is split or fused into, if it is. */
  reshapedInto: string[];
}

export function keyRenamer(className: string, modelType: string, config: Fields): (key: string) => Renamed {
  const renamings = renamingsOf(className, modelType, config);
  return (key) => {
    const steps = [key];
    for (const renaming of renamings) {
      const next = renaming.reshapes ? undefined : apply(renaming, steps.at(-1) as string);
      if (next !== undefined) steps.push(next);
    }
    return {
      steps,
      reshapedInto: renamings.flatMap(
        (renaming) => (renaming.reshapes && apply(renaming, steps.at(-1) as string)) || [],
      ),
    };
  };
}
