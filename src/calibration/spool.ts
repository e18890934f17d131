import { rmSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { type StoredView, sizeOf } from '../checkpoint/view.ts';
import { byteLength } from '../codecs/types.ts';
import { runsOf } from '../compute/matrix.ts';
import { type InputFile, isRemote } from '../io/input-file.ts';
import { CHUNK_BYTES, CHUNKS_AHEAD, isStreamed } from '../io/streamed-file.ts';

/** Plain data with each view of a Hub file in it replaced. */
function relocated<T>(value: T, move: (view: StoredView) => StoredView): T {
  if (!(value instanceof Object) || ArrayBuffer.isView(value)) return value;
  if (Array.isArray(value)) return value.map((item) => relocated(item, move)) as T;
  const view = value as unknown as StoredView;
  if (view.kind === 'stored') return (isRemote(view.location) ? move(view) : view) as T;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, relocated(item, move)])) as T;
}

/** One part of a network, on disk. Each batch reads its weights again, so those on the Hub are fetched into `path` once. */
export async function spooled<T>(
  part: T,
  inputs: readonly InputFile[],
  path: string,
): Promise<Disposable & { part: T }> {
  const places = new Map<string, number>();
  const pieces: { location: string; from: number; to: number; length: number }[] = [];
  let end = 0;
  const local = relocated(part, (view) => {
    const { location, offset, type } = view;
    const bytes = byteLength(type, sizeOf(view));
    const place = places.getOrInsertComputed(`${location} ${offset} ${bytes}`, () => {
      for (const [first, length] of runsOf(bytes, CHUNK_BYTES))
        pieces.push({ location, from: offset + first, to: end + first, length });
      end += bytes;
      return end - bytes;
    });
    return { ...view, location: path, offset: place };
  });
  if (pieces.length > 0) {
    const files = new Map(inputs.map((file) => [file.location, isStreamed(file) ? file.inRanges() : file]));
    await using out = await open(path, 'w');
    const fetchPieces = async () => {
      for (let piece = pieces.shift(); piece; piece = pieces.shift())
        await out.writev([await (files.get(piece.location) as InputFile).read(piece.from, piece.length)], piece.to);
    };
    await Promise.all(Array.from({ length: CHUNKS_AHEAD }, fetchPieces)).finally(() => pieces.splice(0));
  }
  return { part: local, [Symbol.dispose]: () => rmSync(path, { force: true }) };
}
