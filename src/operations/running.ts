// What the verbs that run a model share.
import type { RunnableModel } from '../calibration/calibration.ts';
import { openSource } from '../sources/source.ts';
import { type ConversionOptions, ggufSourceOf } from '../targets/gguf/source.ts';
import type { Operation } from './operation.ts';

export type NamingOptions = Pick<ConversionOptions, 'family' | 'preTokenizer' | 'dropTensors'>;

/** Any source in llama.cpp's terms. Of a vision model, the text side. */
export async function openRunnable(
  address: string,
  options: NamingOptions,
  operation: Operation,
): Promise<RunnableModel> {
  const source = await openSource(address, undefined, operation, operation.resources);
  const { family, preTokenizer, dropTensors } = source.gguf ? ({} as NamingOptions) : options;
  const { metadata, tensors } = await ggufSourceOf(
    source,
    { family, preTokenizer, dropTensors, mmproj: false },
    operation,
  );
  return { name: source.name, metadata, tensors, inputs: source.inputs() };
}
