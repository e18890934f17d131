import { hash } from 'node:crypto';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';

/** A folder that is removed when the test ends. */
export function scratch() {
  const path = mkdtempSync(join(tmpdir(), 'bitpress-'));
  onTestFinished(() => rmSync(path, { recursive: true, force: true, maxRetries: 3 }));
  return path;
}

export const digest = (path) => hash('sha256', readFileSync(path));

export function editJson(path, change) {
  const value = JSON.parse(readFileSync(path, 'utf8'));
  writeFileSync(path, JSON.stringify(change(value) ?? value));
}

export function memoryFile(bytes, name = 'file') {
  const read = async (offset, length) => {
    if (offset + length > bytes.length) throw new Error('read past the end');
    return Uint8Array.from(bytes.subarray(offset, offset + length));
  };
  return { name, location: name, size: bytes.length, version: '', read, readAll: () => read(0, bytes.length) };
}
