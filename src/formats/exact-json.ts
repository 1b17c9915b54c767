/** JSON.parse rounds an integer beyond 2^53, so that two ids become one. Such integers are kept as text. */

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** Throws as JSON.parse does. */
export function parseExactJson(text: string): unknown {
  const value: unknown = JSON.parse(text);
  // Looking through the result costs less than looking through the text.
  if (!holdsHugeNumber(value)) return value;
  const isLong = (token: string): boolean => /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
  return JSON.parse(text.replace(STRING_OR_NUMBER, (token) => (isLong(token) ? `"${token}"` : token)));
}

const isHuge = (number: number): boolean => Math.abs(number) > Number.MAX_SAFE_INTEGER;

function holdsHugeNumber(value: unknown): boolean {
  if (typeof value === 'number') return isHuge(value);
  if (typeof value !== 'object' || value === null) return false;
  if (Array.isArray(value)) return value.some(holdsHugeNumber);
  for (const key in value) {
    const item = (value as Record<string, unknown>)[key];
    if (typeof item === 'number' ? isHuge(item) : typeof item === 'object' && holdsHugeNumber(item)) return true;
  }
  return false;
}

/** A number where that is exact, and otherwise text. */
export function exactInteger(integer: bigint): number | string {
  return Number.isSafeInteger(Number(integer)) ? Number(integer) : String(integer);
}
