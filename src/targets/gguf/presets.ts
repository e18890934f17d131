import type { TypeName } from '../../codecs/types.ts';

/** Where a tensor stands among those of its role, and what kind of model it is in. */
export interface Position {
  index: number;
  count: number;
  /** Four or more query heads share each key head, which makes the value matrix cheap to keep well. */
  groupedQueries: boolean;
  hasImatrix: boolean;
  isFalcon: boolean;
}

/** A type other than the base for some tensors of a role. */
type Rule = (position: Position) => TypeName | false;

/** One of llama.cpp's named mixes of types. */
export interface Preset {
  name: string;
  /** `general.file_type`. */
  id: number;
  base: TypeName;
  value?: Rule;
  down?: Rule;
  attentionOutput?: Rule;
  /** With exactly eight experts, the attention output is Q5_K. */
  liftsMixtralOutput?: boolean;
  needsImatrix?: boolean;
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
    needsImatrix: true,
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
];

/** Any letter case. Q3_K, Q4_K and Q5_K mean their _M mix. */
export function presetNamed(name: string): Preset | undefined {
  const wanted = name.toUpperCase().replace(/^Q[345]_K$/, '$&_M');
  return PRESETS.find((preset) => preset.name === wanted);
}
