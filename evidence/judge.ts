// A real model with what is needed to judge its files by llama-perplexity. All of it is kept for the next run.
import { readFileSync, statSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { bitpress, prepared } from '../bench/work.ts';
import { layOutImatrix } from '../src/formats/imatrix.ts';
import { readSafetensors } from '../src/formats/safetensors.ts';
import { LocalFile } from '../src/io/local-file.ts';
import { download, llama, llamaKl, llamaTool, run } from '../test/peers/peers.ts';

/** A build for this very processor judges several times faster than the portable one. */
const PERPLEXITY = process.env.LLAMA_PERPLEXITY ?? llamaTool('perplexity');

export interface Verdict {
  bytes: number;
  /** On each text. */
  kl: number[];
}

const stemOf = (text: string | undefined) => (text ? basename(text).replace(/\.\w+$/, '') : 'built-in');

export class Judge {
  readonly name: string;
  readonly folder: string;
  readonly source: string;
  readonly #chunks: number;

  /** `chunks` of each text are judged. */
  constructor(model: string, chunks = 4) {
    this.#chunks = chunks;
    this.name = model.replace(/.*\//, '');
    this.folder = download(model);
    this.source = this.kept('bf16.gguf', (path) =>
      bitpress('quantize', this.folder, '--to', 'bf16', '-o', path, '--force'),
    );
  }

  kept(name: string, make: (path: string) => unknown): string {
    return prepared(`${this.name}/${name}`, make);
  }

  /** From 64 chunks of a text, or of the built-in one. */
  hessians(text: string | undefined): string {
    return this.kept(`hessians-${stemOf(text)}`, (path) =>
      bitpress('calibrate', this.folder, ...(text ? ['--text', text] : []), '-o', path),
    );
  }

  /** The diagonals of those Hessians, which are what llama-imatrix would sum over the same tokens. */
  async imatrix(text: string | undefined): Promise<string> {
    const folder = this.hessians(text);
    const { inputs, ...about } = JSON.parse(readFileSync(join(folder, 'hessians.json'), 'utf8'));
    const entries = [];
    for (const [input, { file: name, tensors, width }] of Object.entries<{
      file: string;
      tensors: string[];
      width: number;
    }>(inputs)) {
      // llama-imatrix leaves the head out.
      if (!input.startsWith('blk.')) continue;
      const file = new LocalFile(join(folder, name), name);
      const stored = new Map((await readSafetensors(file)).map((tensor) => [tensor.name, tensor.offset]));
      const [sums = 0, counts = 0] = ['sums', 'counts'].map((part) => stored.get(`${input}.${part}`));
      const diagonal = Array.from({ length: width }, (_, at) => file.read(sums + 2 * at * (at + 3), 4));
      const parts = [Buffer.concat(await Promise.all(diagonal)), await file.read(counts, 4)];
      entries.push(...tensors.map((name) => ({ name, width, experts: 1, parts })));
    }
    const { header, offsets, size } = layOutImatrix(entries, about);
    const bytes = new Uint8Array(size);
    bytes.set(header);
    for (const [at, part] of entries.flatMap(({ parts }) => parts).entries()) bytes.set(part, offsets[at]);
    return this.kept(`imatrix-${stemOf(text)}.gguf`, (path) => writeFileSync(path, bytes));
  }

  judge(file: string, texts: string[]): Verdict {
    const kl = texts.map((text) => {
      const base = this.kept(`${stemOf(text)}-${this.#chunks}.kld`, (path) =>
        run(PERPLEXITY, [
          '-m',
          this.source,
          '-f',
          text,
          '-c',
          512,
          '--chunks',
          this.#chunks,
          '--kl-divergence-base',
          path,
        ]),
      );
      return llamaKl(file, base, 512, PERPLEXITY);
    });
    return { bytes: statSync(file).size, kl };
  }

  /** llama-quantize's file. */
  peer(preset: string, imatrix: string | undefined, texts: string[]): Verdict {
    const name = `peer-${preset}-${imatrix ? stemOf(imatrix) : 'plain'}`;
    const write = (path: string) =>
      llama('quantize', ...(imatrix ? ['--imatrix', imatrix] : []), this.source, path, preset);
    const verdicts = texts.map((text): Verdict => {
      const judged = (path: string) =>
        writeFileSync(path, JSON.stringify(this.judge(this.kept(`${name}.gguf`, write), [text])));
      return JSON.parse(readFileSync(this.kept(`${name}-${stemOf(text)}-${this.#chunks}.json`, judged), 'utf8'));
    });
    return { bytes: verdicts[0]?.bytes ?? 0, kl: verdicts.flatMap(({ kl }) => kl) };
  }
}
