import { asOneFile, piecesLike } from '../checkpoint/pieces.ts';
import { bytesView } from '../checkpoint/view.ts';
import { lenientOpener } from '../checks/gguf-splits.ts';
import { asBlocks } from '../encoders/index.ts';
import type { OutputPlan } from '../engine/plan.ts';
import { isGgufAt, readGguf } from '../formats/gguf/read.ts';
import { readSafetensors } from '../formats/safetensors.ts';
import type { InputFile } from '../io/input-file.ts';
import type { Place } from '../io/place.ts';
import { BitpressError } from '../runtime/errors.ts';
import { notify } from '../runtime/events.ts';
import { bundleOf, planCopy } from '../targets/copy/bundle.ts';
import { type CopyOptions, type CopyResult, findOne, inputsOf, pathFor, writeCopy } from './copying.ts';
import { operate, type SourceOption } from './operation.ts';
import { outputPath } from './quantize-options.ts';

export type MergeOptions = SourceOption & Omit<CopyOptions, 'maxShardSize'>;

const hasHeader = async (file: InputFile) =>
  (await isGgufAt(file, 0)) || (file.size > 9 && Buffer.from(await file.read(5, 5)).toString('latin1') === '\0\0\0{"');

/** Real splits each start with a header. Of raw pieces, only the first does. */
async function rawPieces({ folder, file }: Place): Promise<InputFile[] | undefined> {
  for (const name of file ? [file] : folder.names.slice(0, 64)) {
    const [first, ...rest] = piecesLike(folder, folder.spelling(name) ?? name).map((piece) => folder.require(piece));
    if (first && rest[0] && (await hasHeader(first)) && !(await hasHeader(rest[0]))) return [first, ...rest];
  }
  return undefined;
}

function planJoining(pieces: InputFile[], path: string): OutputPlan {
  let size = 0;
  const tensors = pieces.map((file) => {
    const view = bytesView({ file, offset: 0, bytes: file.size });
    size += file.size;
    return {
      name: file.name,
      shape: [file.size],
      view,
      encoding: asBlocks(view, 'U8'),
      places: [{ file: 0, offset: size - file.size }],
    };
  });
  return {
    target: 'joined',
    path,
    isFolder: false,
    files: [{ path, size, header: new Uint8Array() }],
    obsolete: [],
    tensors,
  };
}

/** Makes one file of real splits, of shards, of splits that were joined with cat, or of raw pieces cut by `split -b`. */
export function merge(options: MergeOptions): Promise<CopyResult> {
  return operate(options, async (operation) => {
    const place = await findOne(options.source, operation);
    const opened = await lenientOpener([])(place, operation).catch(async (error) => {
      const pieces = error instanceof BitpressError && error.kind === 'model' ? await rawPieces(place) : undefined;
      if (!pieces) throw error;
      return pieces;
    });
    if (!Array.isArray(opened)) {
      const plan = planCopy(await bundleOf(opened), pathFor(options, opened), Number.POSITIVE_INFINITY);
      return writeCopy(plan, inputsOf(place), options, operation);
    }
    // The header tells the whole length, so a missing piece is found before any is copied.
    const whole = asOneFile(opened);
    const isGguf = await isGgufAt(whole, 0);
    const tensors = isGguf ? (await readGguf(whole)).tensors : await readSafetensors(whole);
    notify(operation, `These are ${opened.length} raw pieces of one file, so their bytes are joined as they are.`);
    const name = /^.*\.(gguf|safetensors)(?=.)/i.exec(whole.name)?.[0] ?? `model.${isGguf ? 'gguf' : 'safetensors'}`;
    return writeCopy(
      planJoining(opened, outputPath(options.output, name, 1)),
      inputsOf(place),
      options,
      operation,
      tensors.length,
    );
  });
}
