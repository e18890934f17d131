// Puts repaired files in place, and keeps each one that they replace.
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { BitpressError } from '../runtime/errors.ts';

/** Written once all the new files are whole. From then on the swap is finished, by this run or the next. */
const ORDER = 'swap.json';
const ORDER_VERSION = 1;

interface Order {
  version: number;
  /** The numbered folder under `.bitpress-originals` that takes the old files. */
  number: number;
  added: string[];
  removed: string[];
}

export const stagingFolder = (folder: string) => join(folder, '.bitpress-repair');
const originalsFolder = (folder: string, number: number) => join(folder, '.bitpress-originals', String(number));

/** Finishes a swap if one was begun, and returns the folder that has the old files. */
export function finishSwap(folder: string): string | undefined {
  const staging = stagingFolder(folder);
  if (!existsSync(join(staging, ORDER))) return undefined;
  const { version, number, added, removed }: Order = JSON.parse(readFileSync(join(staging, ORDER), 'utf8'));
  if (version !== ORDER_VERSION)
    throw new BitpressError('system', `${staging} was left by a newer bitpress. Finish the repair with that one.`);
  const originals = originalsFolder(folder, Number(number));
  mkdirSync(originals, { recursive: true });
  // Only what the folders list is moved, so no name in the order can lead elsewhere.
  const [waiting, present] = [readdirSync(staging).filter((name) => added.includes(name)), readdirSync(folder)];
  for (const name of present)
    if (waiting.includes(name) || removed.includes(name)) renameSync(join(folder, name), join(originals, name));
  for (const name of waiting) renameSync(join(staging, name), join(folder, name));
  rmSync(staging, { recursive: true });
  return originals;
}

export function swapIn(folder: string, added: string[], removed: string[]): string | undefined {
  let number = 1;
  while (existsSync(originalsFolder(folder, number))) number++;
  const path = join(stagingFolder(folder), ORDER);
  mkdirSync(stagingFolder(folder), { recursive: true });
  writeFileSync(`${path}.part`, JSON.stringify({ version: ORDER_VERSION, number, added, removed } satisfies Order), {
    flush: true,
  });
  renameSync(`${path}.part`, path);
  return finishSwap(folder);
}
