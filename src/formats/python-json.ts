/** Node has this, and TypeScript's declarations do not yet. */
const { rawJSON } = JSON as unknown as { rawJSON(text: string): object };

const STRING_OR_NON_FINITE = /"(?:[^"\\]|\\.)*"|-?Infinity|NaN/g;
/** Stands for a non-finite number while the text is JSON. No real config has this noncharacter. */
const MARK = '\uffff';

/**
 * JSON that Python wrote, in a form that keeps each number's very text: 1.0 stays a float, a 64-bit seed
 * stays exact, and Infinity does not become null. Its numbers can be moved, but not computed with.
 */
export function parsePythonJson(text: string): Record<string, unknown> {
  const marked = text.replace(STRING_OR_NON_FINITE, (token) => (token.startsWith('"') ? token : `"${MARK}${token}"`));
  return JSON.parse(marked, (_key, value, { source }: { source?: string } = {}) =>
    typeof value === 'number' && source ? rawJSON(source) : value,
  );
}

export function editPythonJson(text: string, edit: (fields: Record<string, unknown>) => void): string {
  const fields = parsePythonJson(text);
  edit(fields);
  return `${JSON.stringify(fields, null, 2).replace(/"\uffff(-?Infinity|NaN)"/g, '$1')}\n`;
}
