import type { QuipBits } from '../codecs/quip/codebooks.ts';
import type { FloatType } from '../codecs/types.ts';
import type { OutputPlan } from '../engine/plan.ts';
import { usageError } from '../runtime/errors.ts';
import type { Context } from '../runtime/events.ts';
import type { Budget, BudgetOptions } from './budget/budget.ts';
import { PRESETS } from './gguf/presets.ts';
import { type GgufOptions, ggufTargets } from './gguf/target.ts';
import type { QuipOptions } from './quip/plan.ts';
import type { SdnqOptions } from './sdnq/recipe.ts';
import type { Planning, Target } from './target.ts';

const CHOICES = `Choose from ${PRESETS.map(({ name }) => name.toLowerCase()).join(', ')}, copy, gguf, sdnq:TYPE, quip:2, quip:3, quip:4, hf:bf16, hf:f16, hf:f32.`;

/** The options that only one kind of target has. */
const OWN_OPTIONS: { GGUF: (keyof GgufOptions)[]; SDNQ: (keyof SdnqOptions)[]; 'QuIP#': (keyof QuipOptions)[] } = {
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
    'foldScales',
  ],
  SDNQ: ['config', 'groupSize', 'svdRank', 'dynamic', 'sdnq'],
  'QuIP#': ['tune', 'rescale'],
};
const MOST_SWEEPS = 100;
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

/** Gives a plan its error feedback, if the job has any. */
const steered = async ({ calibrator }: Planning, plan: OutputPlan) => [
  (await (await calibrator?.())?.steer(plan)) ?? plan,
];

async function sdnqTargets(
  dtype: string | undefined,
  options: SdnqOptions,
  budgets: Budget[],
  context: Context,
): Promise<Target[]> {
  const [{ readRecipe }, { planSdnq, sdnqSizer }] = await Promise.all([
    import('./sdnq/recipe.ts'),
    import('./sdnq/plan.ts'),
  ]);
  const recipe = await readRecipe(budgets.length > 0 ? 'uint4' : dtype, options, context);
  if (budgets.length > 0 && recipe.use_dynamic_quantization)
    throw usageError('Give a budget or --dynamic, not both: each chooses the types.');
  const sizers = new Map<unknown, ReturnType<typeof sdnqSizer>>();
  return (budgets.length > 0 ? budgets : [undefined]).map((budget) => ({
    name: `sdnq:${budget?.label ?? recipe.weights_dtype}`,
    isFile: false,
    async plan(planning) {
      const { source, pathFor, shared, maxShardSize, measure } = planning;
      const [model, settings] = [
        await shared(readFolder),
        { path: pathFor(`${source.name}-SDNQ-${budget?.label ?? recipe.weights_dtype}`), maxShardSize },
      ];
      const calibrator = budget && (await planning.calibrator?.());
      if (!calibrator) return steered(planning, await planSdnq(model, recipe, settings, measure, context));
      const survey = await calibrator.survey(settings.path);
      const sizer = await sizers.getOrInsertComputed(survey, () =>
        sdnqSizer(model, recipe, calibrator.tensorsOf, survey),
      );
      return steered(planning, sizer(budget, settings, context));
    },
  }));
}

function quipTarget(bits: QuipBits, options: QuipOptions): Target {
  const { tune = 0 } = options;
  if (!Number.isInteger(tune) || tune < 0 || tune > MOST_SWEEPS)
    throw usageError(`--tune must be a whole number from 0 to ${MOST_SWEEPS}.`);
  return {
    name: `quip:${bits}`,
    isFile: false,
    needsCalibration: true,
    async plan(planning) {
      const { source, pathFor, shared, maxShardSize } = planning;
      const settings = { path: pathFor(`${source.name}-QuIP-${bits}bit`), maxShardSize };
      return steered(
        planning,
        (await import('./quip/plan.ts')).planQuip(await shared(readFolder), bits, options, settings),
      );
    },
  };
}

/** The targets that --to names. Each kind's code is loaded only if it is asked for. */
export async function targetsNamed(
  to: string | readonly string[],
  stated: GgufOptions & SdnqOptions & QuipOptions & BudgetOptions,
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
  const budgets =
    (stated.size ?? stated.bpw) === undefined ? [] : (await import('./budget/budget.ts')).budgetsOf(stated);
  const fixed = names.find((name) => name !== 'gguf' && name !== 'sdnq');
  if (budgets[0] && fixed)
    throw usageError(`${budgets[0].flag} chooses the types, and ${fixed} has its own. Use --to gguf or --to sdnq.`);
  // For GGUF, a recipe is a file of types.
  const replays =
    names.includes('gguf') && !names.some((name) => name.startsWith('sdnq')) && stated.config !== undefined;
  if (replays && stated.tensorTypeFile) throw usageError('Give --config or --tensor-type-file, not both.');
  const options = replays ? { ...stated, config: undefined, tensorTypeFile: stated.config } : stated;
  if (names.includes('gguf') && budgets.length === 0 && !options.tensorTypeFile)
    throw usageError(
      '--to gguf needs --size, --bpw, or a recipe with --config. For a fixed mix, name a preset such as q4_k_m.',
    );
  const ggufTarget = ggufTargets(options, budgets.length > 0);
  const targetsOf = async (name: string) => {
    const [isSdnq, dtype] = /^sdnq(?::(.+))?$/.exec(name) ?? [];
    const plainType = /^hf:(bf16|f16|f32)$/.exec(name)?.[1]?.toUpperCase() as FloatType | undefined;
    if (isSdnq) return sdnqTargets(dtype, options, budgets, context);
    if (plainType) return [plainTarget(plainType)];
    if (/^quip:[234]$/.test(name)) return [quipTarget(Number(name.at(-1)) as QuipBits, options)];
    return budgets.length > 0 ? budgets.map((budget) => ggufTarget(name, budget)) : [ggufTarget(name)];
  };
  const targets = new Map<string, Target>();
  for (const name of names) {
    for (const target of await targetsOf(name)) {
      if (!target) throw usageError(`"${name}" is not a target. ${CHOICES}`);
      targets.set(target.name, target);
    }
  }
  const has = {
    GGUF: targets.values().some(({ isFile }) => isFile),
    SDNQ: names.some((name) => name.startsWith('sdnq')),
    'QuIP#': names.some((name) => name.startsWith('quip')),
  };
  for (const kind of ['GGUF', 'SDNQ', 'QuIP#'] as const) {
    const stray = OWN_OPTIONS[kind].find((option) => (options[option] ?? false) !== false);
    if (stray && !has[kind]) throw usageError(`${flagOf(stray)} applies to ${kind} targets only.`);
  }
  return [...targets.values()];
}
