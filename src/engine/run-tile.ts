import { closeSync, openSync } from 'node:fs';
import type { View } from '../checkpoint/view.ts';
import type { ViewReader } from '../checkpoint/view-reader.ts';
import { largestRequest, type Measures } from '../encoders/encoder.ts';
import { type Encoding, kindOf } from '../encoders/index.ts';
import { SpanWriter } from './span-writer.ts';
import { combineChecksums, type Span } from './spans.ts';
import { stripsOf } from './strips.ts';
import { checkStrip, type Distance } from './tile-check.ts';
import type { Tile } from './tiles.ts';

/** One output's share of a tile. */
export interface Sink {
  name: string;
  encoding: Encoding;
  path: string;
  spans: Span[];
}

export interface TileTask extends Tile {
  kind: 'tile';
  view: View;
  sinks: Sink[];
}

/** What is known of one sink's bytes once they are written. */
export interface TileResult extends Distance {
  checksum: number;
  measures?: Measures | undefined;
}

/** Reads a tile once, and for each sink encodes it, decodes it again, compares, and writes it in place. */
export async function runTile(reader: ViewReader, task: TileTask): Promise<TileResult[]> {
  using files = new DisposableStack();
  const { kernels } = reader;
  const { view, firstRow } = task;
  const { stripRows, walk } = stripsOf(
    reader,
    view,
    task,
    task.sinks.map(({ encoding }) => encoding),
  );
  const outlets = task.sinks.map(({ name, encoding, path, spans }) => {
    const kind = kindOf(encoding);
    const descriptor = files.adopt(openSync(path, 'r+'), closeSync);
    const parts = kind
      .parts(encoding, view)
      .map((part, at) => new SpanWriter(kernels, spans[at] as Span, descriptor, largestRequest(part, view, stripRows)));
    const subject = {
      name,
      type: kind.label(encoding),
      columns: view.columns,
      tolerance: kind.tolerance(encoding, view),
    };
    return {
      subject,
      parts,
      encoder: kind.create(encoding, { reader, shape: view, firstRow, stripRows, parts }),
      energy: 0,
      error: 0,
    };
  });

  for (const { encoder } of outlets) await encoder.prepare?.(walk);
  for await (const strip of walk()) {
    for (const outlet of outlets) {
      const decoded = await outlet.encoder.encode(strip);
      if (decoded === undefined) continue;
      const { energy, error } = checkStrip(kernels, outlet.subject, strip, decoded);
      outlet.energy += energy;
      outlet.error += error;
    }
  }
  return outlets.map(({ parts, encoder: { measures }, energy, error }) => {
    for (const part of parts) part.flush();
    return { checksum: combineChecksums(parts.map(({ checksums }) => checksums)), energy, error, measures };
  });
}
