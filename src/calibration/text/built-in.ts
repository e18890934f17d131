import { readdirSync, readFileSync } from 'node:fs';
import { type Corpus, type Document, jsonLines } from './documents.ts';

const FOLDER = new URL('../../../texts/', import.meta.url);

/** The passages of all kinds, spread evenly, so that any first part of the text is as varied as the whole. */
export const builtInCorpus: Corpus = async () => {
  const placed = readdirSync(FOLDER)
    .sort()
    .flatMap((name) => {
      const text = readFileSync(new URL(name, FOLDER), 'utf8').replaceAll('\r\n', '\n');
      const passages: Document[] = name.endsWith('.jsonl') ? jsonLines(text, name) : text.trim().split('\n=====\n');
      return passages.map((passage, index) => ({ passage, place: (index + 0.5) / passages.length }));
    });
  return { documents: placed.sort((a, b) => a.place - b.place).map(({ passage }) => passage), isWhole: true };
};
