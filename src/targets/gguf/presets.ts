import type { TypeName } from '../../codecs/types.ts';

/** Where a tensor stands among those of its role, and what kind of model it is in. */
export interface Position {
  index: number;
  count: number;
  /** Four or more query heads share each key head, which makes the value matrix cheap to keep well. */
  groupedQueries: boolean;
  hasImatrix: boolean;
  isFalcon: boolean;
  experts: number;
}

/** A type other than the base for some tensors of a role. */
type Rule = (position: Position) => TypeName | false;

/** One of llama.cpp's named mixes of types. */
export interface Preset {
  name: string;
  /** `general.file_type`. */
  id: number;
  base: TypeName;
  /** Q6_K unless stated. An embedding that is also the head counts as the head. */
  head?: TypeName;
  embedding?: TypeName;
  queryAndKey?: TypeName;
  value?: Rule;
  gateAndUp?: Rule;
  down?: Rule;
  attentionOutput?: Rule;
  /** With exactly eight experts, the attention output is Q5_K. */
  liftsMixtralOutput?: boolean;
  /** At 2 bits and below the large and eight-expert models get less, and `down` counts tensors, not layers. */
  isTiny?: boolean;
  /** The type of stacked experts; all else is then Q8_0. */
  experts?: TypeName;
}

const inFirst = (fraction: number, { index, count }: Position) => index < Math.floor(count / fraction);

/** The first and last eighth of the layers, and every third one between. */
function deservesMore({ index, count }: Position): boolean {
  const eighth = Math.floor(count / 8);
  return index < eighth || index >= Math.floor((7 * count) / 8) || (index - eighth) % 3 === 2;
}

function q4kmDown(at: Position): TypeName | false {
  if (at.isFalcon) return inFirst(16, at) ? 'Q6_K' : deservesMore(at) && 'Q5_K';
  return deservesMore(at) && 'Q6_K';
}

/** `better` is for the first layers' down matrices, the values and the embedding. */
function tiny(name: string, id: number, base: TypeName, better: TypeName, output?: TypeName): Preset {
  return {
    name,
    id,
    base,
    head: 'Q5_K',
    embedding: better,
    value: (at) => (at.groupedQueries || at.experts >= 4 ? 'Q4_K' : better),
    down: (at) => inFirst(8, at) && better,
    attentionOutput: () => output ?? false,
    liftsMixtralOutput: true,
    isTiny: true,
  };
}

const IQ3 = { value: (at) => at.groupedQueries && 'Q4_K', liftsMixtralOutput: true } satisfies Partial<Preset>;
const IQ4 = {
  value: (at) => at.groupedQueries && 'Q5_K',
  down: (at) => !at.hasImatrix && inFirst(8, at) && 'Q5_K',
  liftsMixtralOutput: true,
} satisfies Partial<Preset>;

export const PRESETS: Preset[] = [
  { name: 'F32', id: 0, base: 'F32' },
  { name: 'F16', id: 1, base: 'F16' },
  { name: 'BF16', id: 32, base: 'BF16' },
  { name: 'Q8_0', id: 7, base: 'Q8_0' },
  { name: 'Q4_0', id: 2, base: 'Q4_0', down: (at) => at.hasImatrix && inFirst(8, at) && 'Q4_1' },
  { name: 'Q4_1', id: 3, base: 'Q4_1' },
  { name: 'Q5_0', id: 8, base: 'Q5_0', down: (at) => at.hasImatrix && inFirst(8, at) && 'Q5_1' },
  { name: 'Q5_1', id: 9, base: 'Q5_1' },
  {
    name: 'Q2_K',
    id: 10,
    base: 'Q2_K',
    value: (at) => (at.groupedQueries ? 'Q4_K' : 'Q3_K'),
    down: () => 'Q3_K',
    attentionOutput: (at) => !at.isFalcon && 'Q3_K',
    liftsMixtralOutput: true,
  },
  {
    name: 'Q2_K_S',
    id: 21,
    base: 'Q2_K',
    value: (at) => at.groupedQueries && 'Q4_K',
    down: (at) => inFirst(8, at) && 'Q4_K',
  },
  { name: 'Q3_K_S', id: 11, base: 'Q3_K', liftsMixtralOutput: true },
  {
    name: 'Q3_K_M',
    id: 12,
    base: 'Q3_K',
    value: (at) => (at.index < 2 ? 'Q5_K' : 'Q4_K'),
    down: (at) => (inFirst(16, at) ? 'Q5_K' : (!at.isFalcon || deservesMore(at)) && 'Q4_K'),
    attentionOutput: (at) => !at.isFalcon && 'Q4_K',
    liftsMixtralOutput: true,
  },
  {
    name: 'Q3_K_L',
    id: 13,
    base: 'Q3_K',
    value: () => 'Q5_K',
    down: (at) => (at.isFalcon ? 'Q4_K' : 'Q5_K'),
    attentionOutput: (at) => (at.isFalcon ? 'Q4_K' : 'Q5_K'),
  },
  {
    name: 'Q4_K_S',
    id: 14,
    base: 'Q4_K',
    value: (at) => at.index < 4 && 'Q5_K',
    down: (at) => !at.isFalcon && inFirst(8, at) && 'Q5_K',
    liftsMixtralOutput: true,
  },
  {
    name: 'Q4_K_M',
    id: 15,
    base: 'Q4_K',
    value: (at) => deservesMore(at) && 'Q6_K',
    down: q4kmDown,
    liftsMixtralOutput: true,
  },
  { name: 'Q5_K_S', id: 16, base: 'Q5_K' },
  {
    name: 'Q5_K_M',
    id: 17,
    base: 'Q5_K',
    value: (at) => deservesMore(at) && 'Q6_K',
    down: (at) => deservesMore(at) && 'Q6_K',
  },
  { name: 'Q6_K', id: 18, base: 'Q6_K' },
  tiny('IQ1_S', 24, 'IQ1_S', 'Q2_K', 'IQ2_XXS'),
  tiny('IQ1_M', 31, 'IQ1_M', 'Q2_K', 'IQ2_XXS'),
  tiny('IQ2_XXS', 19, 'IQ2_XXS', 'Q2_K'),
  tiny('IQ2_XS', 20, 'IQ2_XS', 'Q2_K'),
  tiny('IQ2_S', 28, 'IQ2_XS', 'IQ3_S', 'IQ3_S'),
  tiny('IQ2_M', 29, 'IQ2_S', 'IQ3_S', 'IQ3_S'),
  {
    ...IQ3,
    name: 'IQ3_XXS',
    id: 23,
    base: 'IQ3_XXS',
    head: 'Q5_K',
    embedding: 'IQ3_S',
    queryAndKey: 'IQ2_S',
    attentionOutput: (at) => !at.isFalcon && 'IQ3_S',
  },
  {
    ...IQ3,
    name: 'IQ3_XS',
    id: 22,
    base: 'IQ3_S',
    queryAndKey: 'IQ3_XXS',
    gateAndUp: (at) => !inFirst(8, at) && at.index < Math.floor((7 * at.count) / 8) && 'IQ3_XXS',
  },
  { ...IQ3, name: 'IQ3_S', id: 26, base: 'IQ3_S' },
  {
    ...IQ3,
    name: 'IQ3_M',
    id: 27,
    base: 'IQ3_S',
    value: () => 'Q4_K',
    down: (at) => (inFirst(8, at) || (at.experts === 8 && deservesMore(at))) && 'Q4_K',
    attentionOutput: (at) => !at.isFalcon && 'Q4_K',
  },
  { ...IQ4, name: 'IQ4_XS', id: 30, base: 'IQ4_XS' },
  { ...IQ4, name: 'IQ4_NL', id: 25, base: 'IQ4_NL' },
  { name: 'TQ1_0', id: 36, base: 'TQ1_0', embedding: 'Q4_K' },
  { name: 'TQ2_0', id: 37, base: 'TQ2_0', embedding: 'Q4_K' },
  { name: 'Q1_0', id: 40, base: 'Q1_0' },
  { name: 'MXFP4_MOE', id: 38, base: 'MXFP4', experts: 'MXFP4' },
];

/**
 * Types that are too coarse without importances, whatever the preset. llama-quantize allows IQ3_S, and either tool's
 * file of SmolLM2-1.7B then never picks the original's top token.
 */
const NEEDS_IMATRIX: TypeName[] = ['IQ1_S', 'IQ1_M', 'IQ2_XXS', 'IQ2_XS', 'IQ2_S', 'IQ3_XXS', 'IQ3_S'];

export const isCoarseType = (type: TypeName | undefined) => NEEDS_IMATRIX.some((coarse) => coarse === type);

export function needsImatrix({ name }: Preset, type: TypeName): boolean {
  return isCoarseType(type) || (name === 'Q2_K_S' && type === 'Q2_K');
}

/** Whether any ordinary model needs one for this preset. */
export const presetNeedsImatrix = (preset: Preset) => needsImatrix(preset, preset.queryAndKey ?? preset.base);

/** Any letter case. Q3_K, Q4_K and Q5_K mean their _M mix, and MXFP4 means MXFP4_MOE. */
export function presetNamed(name: string): Preset | undefined {
  const wanted = name
    .toUpperCase()
    .replace(/^Q[345]_K$/, '$&_M')
    .replace(/^MXFP4$/, '$&_MOE');
  return PRESETS.find((preset) => preset.name === wanted);
}
