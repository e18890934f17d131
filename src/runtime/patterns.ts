import { usageError } from './errors.ts';

/** A regular expression that the user gave for `option`. Letter case does not count. */
export function userPattern(source: string, option: string): RegExp {
  try {
    return new RegExp(source, 'i');
  } catch {
    throw usageError(`${option}: "${source}" is not a regular expression.`);
  }
}
