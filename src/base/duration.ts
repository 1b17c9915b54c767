/** Milliseconds, or text with a unit: `250ms`, `30s`, `5m`, `1h30m`, `7d`. */
export type Duration = number | string;

const UNITS: [RegExp, number][] = [
  [/^(ms|msec|milliseconds?)$/, 1],
  [/^(s|secs?|seconds?)$/, 1000],
  [/^(m|mins?|minutes?)$/, 60_000],
  [/^(h|hrs?|hours?)$/, 3_600_000],
  [/^(d|days?)$/, 86_400_000],
];

export function toMilliseconds(duration: Duration): number {
  const total = typeof duration === 'string' ? parse(duration.trim().toLowerCase()) : duration;
  if (typeof total === 'number' && total >= 0) return total;
  throw new RangeError(`${JSON.stringify(duration)} is not a duration; write it like 250ms, 30s, 5m, 1h or 7d`);
}

function parse(text: string): number {
  if (/^\d+(\.\d+)?$/.test(text)) return Number(text);
  let total = 0;
  const rest = text.replace(/(\d+(?:\.\d+)?)\s*([a-z]+)\s*/g, (_part, amount: string, unit: string) => {
    total += Number(amount) * (UNITS.find(([names]) => names.test(unit))?.[1] ?? Number.NaN);
    return '';
  });
  return text !== '' && rest === '' ? total : Number.NaN;
}
