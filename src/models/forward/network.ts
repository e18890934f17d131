// A model as the forward pass takes it: plain data, checked whole before any of it runs.
import type { View } from '../../checkpoint/view.ts';

export const EMBEDDING = 'token_embd.weight';

export interface Linear {
  /** The GGUF tensor that it is, or is part of. */
  tensor: string;
  /** Its first row there, if it is a part. */
  firstRow?: number;
  weight: View;
  bias?: View | undefined;
}

export interface Norm {
  /** One row, or one for each head. */
  gain: View;
  bias?: View | undefined;
}

export interface Mlp {
  gate?: Linear | undefined;
  up: Linear;
  down: Linear;
}

/** Activations that matrices multiply. It is named after the first of them. */
export interface Input {
  name: string;
  tensors: string[];
  width: number;
  /** Each expert of a mixture sees its own tokens. */
  experts: number;
}

export interface Block {
  index: number;
  norm: Norm;
  query: Linear;
  key: Linear;
  value: Linear;
  output: Linear;
  headNorms?: { query: Norm; key: Norm } | undefined;
  turns?: { query: Float32Array; key: Float32Array } | undefined;
  window: number;
  afterAttention?: Norm | undefined;
  /** Without one, the MLP runs beside attention on the same input. */
  mlpNorm?: Norm | undefined;
  /** One, or the experts of the router. */
  mlps: Mlp[];
  router?: Linear | undefined;
  afterMlp?: Norm | undefined;
}

/** What all of a network's blocks share. */
export interface Settings {
  context: number;
  width: number;
  heads: number;
  keyHeads: number;
  headSize: number;
  adjacentPairs: boolean;
  queryScale: number;
  scoreCap: number;
  activation: 'silu' | 'gelu';
  expertsUsed: number;
  epsilon: number;
  /** Norms subtract the mean. */
  centres: boolean;
}

export interface Network extends Settings {
  name: string;
  embedding: { table: View; scale: number; positions?: View | undefined };
  blocks: Block[];
  head: { tensor: string; norm: Norm; weight: View; scale: number; cap: number };
}

/** The input that these matrices share. */
export function inputOf(linears: (Linear | undefined)[], experts = 1): Input {
  const [first, ...rest] = linears.filter((linear) => linear !== undefined) as [Linear, ...Linear[]];
  const tensors = [...new Set([first, ...rest].map(({ tensor }) => tensor))];
  return { name: first.tensor, tensors, width: first.weight.columns, experts };
}

export function inputsOfBlock({ query, key, value, output, mlpNorm, mlps, router }: Block): Input[] {
  const { gate, up, down } = mlps[0] as Mlp;
  return [
    inputOf([query, key, value, ...(mlpNorm ? [] : [up, gate])]),
    inputOf([output]),
    ...(router ? [inputOf([router])] : []),
    ...(mlpNorm ? [inputOf([up, gate], mlps.length)] : []),
    inputOf([down], mlps.length),
  ];
}

export const inputOfHead = ({ head }: Network): Input => inputOf([head]);
