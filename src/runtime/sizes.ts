import { usageError } from './errors.ts';

export const KiB = 2 ** 10;
export const MiB = 2 ** 20;

/** Bytes from a number, or from text such as `5GB` (10^9) or `512MiB` (2^20). */
export function parseSize(size: string | number, option: string): number {
  const match = /^(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i)?)?b?$/i.exec(String(size).trim());
  const power = match?.[2] ? 'kmgt'.indexOf(match[2].toLowerCase()) + 1 : 0;
  const bytes = Math.round(Number(match?.[1]) * (match?.[3] ? 1024 : 1000) ** power);
  if (!Number.isSafeInteger(bytes) || bytes < 1) {
    throw usageError(`${option} must be a size such as 5GB or 512MiB, not "${size}".`);
  }
  return bytes;
}

export function formatSize(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  const unit = ['bytes', 'kB', 'MB', 'GB', 'TB'][power];
  return `${(bytes / 1000 ** power).toFixed(power === 0 ? 0 : power < 3 ? 1 : 2)} ${unit}`;
}

export function roundUp(value: number, multiple: number): number {
  return Math.ceil(value / multiple) * multiple;
}

/** 0 up to, but not including, `count`. */
export const range = (count: number) => Array.from({ length: count }, (_, index) => index);

export function product(values: readonly number[]): number {
  return values.reduce((total, value) => total * value, 1);
}

export function sum<T>(items: Iterable<T>, measure: (item: T) => number): number {
  let total = 0;
  for (const item of items) total += measure(item);
  return total;
}
