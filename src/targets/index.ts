import type { FloatType } from '../codecs/types.ts';
import { usageError } from '../runtime/errors.ts';
import type { Context } from '../runtime/events.ts';
import { PRESETS } from './gguf/presets.ts';
import { type GgufOptions, ggufTargets } from './gguf/target.ts';
import type { SdnqOptions } from './sdnq/recipe.ts';
import type { Planning, Target } from './target.ts';

const CHOICES = `Choose from ${PRESETS.map(({ name }) => name.toLowerCase()).join(', ')}, copy, sdnq:TYPE, hf:bf16, hf:f16, hf:f32.`;

/** The options that only one kind of target has. */
const OWN_OPTIONS: { GGUF: (keyof GgufOptions)[]; SDNQ: (keyof SdnqOptions)[] } = {
  GGUF: [
    'imatrix',
    'family',
    'preTokenizer',
    'dropTensors',
    'strict',
    'keepSplit',
    'pure',
    'tensorType',
    'tensorTypeFile',
    'outputTensorType',
    'tokenEmbeddingType',
    'leaveOutputTensor',
    'overrideKv',
    'pruneLayers',
  ],
  SDNQ: ['config', 'groupSize', 'svdRank', 'dynamic', 'sdnq'],
};
const flagOf = (option: string) => `--${option.replace(/[A-Z]/g, '-$&').toLowerCase()}`;

const readFolder = async ({ source, context }: Planning) =>
  (await import('./folder/model-folder.ts')).modelFolderOf(source, context);

function plainTarget(type: FloatType): Target {
  const name = `hf:${type.toLowerCase()}`;
  return {
    name,
    isFile: false,
    async plan({ source, pathFor, shared, maxShardSize }) {
      const path = pathFor(`${source.name}-${type.toLowerCase()}`);
      return [(await import('./hf/plan.ts')).planPlain(name, await shared(readFolder), type, { path, maxShardSize })];
    },
  };
}

async function sdnqTarget(dtype: string | undefined, options: SdnqOptions, context: Context): Promise<Target> {
  const [{ readRecipe }, { planSdnq }] = await Promise.all([import('./sdnq/recipe.ts'), import('./sdnq/plan.ts')]);
  const recipe = await readRecipe(dtype, options, context);
  return {
    name: `sdnq:${recipe.weights_dtype}`,
    isFile: false,
    async plan({ source, pathFor, shared, maxShardSize, measure }) {
      const path = pathFor(`${source.name}-SDNQ-${recipe.weights_dtype}`);
      return [await planSdnq(await shared(readFolder), recipe, { path, maxShardSize }, measure, context)];
    },
  };
}

/** The targets that --to names. Each kind's code is loaded only if it is asked for. */
export async function targetsNamed(
  to: string | readonly string[],
  options: GgufOptions & SdnqOptions,
  context: Context,
): Promise<Target[]> {
  const names = [to ?? []]
    .flat()
    .flatMap((list) =>
      list
        .toLowerCase()
        .split(',')
        .map((name) => name.trim()),
    )
    .filter(Boolean);
  if (names.length === 0) throw usageError(`--to needs a target. ${CHOICES}`);
  const ggufTarget = ggufTargets(options);
  const targets = new Map<string, Target>();
  for (const name of names) {
    const [isSdnq, dtype] = /^sdnq(?::(.+))?$/.exec(name) ?? [];
    const plainType = /^hf:(bf16|f16|f32)$/.exec(name)?.[1]?.toUpperCase() as FloatType | undefined;
    const target = isSdnq
      ? await sdnqTarget(dtype, options, context)
      : plainType
        ? plainTarget(plainType)
        : ggufTarget(name);
    if (!target) throw usageError(`"${name}" is not a target. ${CHOICES}`);
    targets.set(target.name, target);
  }
  const has = {
    GGUF: targets.values().some(({ isFile }) => isFile),
    SDNQ: names.some((name) => name.startsWith('sdnq')),
  };
  for (const kind of ['GGUF', 'SDNQ'] as const) {
    const stray = OWN_OPTIONS[kind].find((option) => (options[option] ?? false) !== false);
    if (stray && !has[kind]) throw usageError(`${flagOf(stray)} applies to ${kind} targets only.`);
  }
  return [...targets.values()];
}
