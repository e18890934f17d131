import { basename } from 'node:path';
import { readImatrix } from '../../formats/imatrix.ts';
import { LocalFile } from '../../io/local-file.ts';
import { usageError } from '../../runtime/errors.ts';
import type { Planning, Target } from '../target.ts';
import { headImportance } from './head-importance.ts';
import { matchImatrix } from './importance.ts';
import { planGguf } from './plan.ts';
import { presetNamed } from './presets.ts';
import { ggufSourceOf } from './source.ts';

export interface GgufOptions {
  /** An importance matrix from llama-imatrix, as GGUF or .dat. */
  imatrix?: string | undefined;
  /** llama.cpp's name for the tokenizer's splitting rules, for when they are not recognised. */
  preTokenizer?: string | undefined;
  /** Accept a GGUF source that is already quantized. */
  allowRequantize?: boolean | undefined;
  /** Refuse to fall back to a larger type where a tensor's width does not suit the preset. */
  strict?: boolean | undefined;
}

/** Returns the function that makes a target of a preset's name. The targets share one reading of the model. */
export function ggufTargets({ imatrix, preTokenizer, allowRequantize = false, strict = false }: GgufOptions) {
  async function readModel({ source, context }: Planning) {
    const file = imatrix ? source.include(new LocalFile(imatrix, basename(imatrix))) : undefined;
    const matrix = file && (await readImatrix(file));
    const model = await ggufSourceOf(source, preTokenizer, context);
    return {
      model,
      importances: matrix && (await matchImatrix(matrix, model, context)),
      estimates: await headImportance(source.inputs(), model),
    };
  }
  return (name: string): Target | undefined => {
    const preset = presetNamed(name);
    if (preset?.needsImatrix && !imatrix)
      throw usageError(`${preset.name} is too coarse without an importance matrix. Add --imatrix, or use q2_k.`);
    return (
      preset && {
        name: preset.name,
        suffix: `${preset.name}.gguf`,
        async plan(path, { shared, maxShardSize, context }) {
          const { model, ...weights } = await shared(readModel);
          return planGguf(model, preset, { ...weights, path, maxShardSize, allowRequantize, strict }, context);
        },
      }
    );
  };
}
