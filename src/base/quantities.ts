/** Durations, sizes and counts, as people write and read them. */

/** Milliseconds, or text with a unit: `250ms`, `30s`, `5m`, `1h30m`, `7d`. */
export type Duration = number | string;

const DURATION_UNITS: [RegExp, number][] = [
  [/^(ms|msec|milliseconds?)$/, 1],
  [/^(s|secs?|seconds?)$/, 1000],
  [/^(m|mins?|minutes?)$/, 60_000],
  [/^(h|hrs?|hours?)$/, 3_600_000],
  [/^(d|days?)$/, 86_400_000],
];

export function toMilliseconds(duration: Duration): number {
  const total = typeof duration === 'string' ? parseDuration(duration.trim().toLowerCase()) : duration;
  if (typeof total === 'number' && total >= 0) return total;
  throw new RangeError(`${JSON.stringify(duration)} is not a duration; write it like 250ms, 30s, 5m, 1h or 7d`);
}

function parseDuration(text: string): number {
  if (/^\d+(\.\d+)?$/.test(text)) return Number(text);
  let total = 0;
  const rest = text.replace(/(\d+(?:\.\d+)?)\s*([a-z]+)\s*/g, (_part, amount: string, unit: string) => {
    total += Number(amount) * (DURATION_UNITS.find(([names]) => names.test(unit))?.[1] ?? Number.NaN);
    return '';
  });
  return text !== '' && rest === '' ? total : Number.NaN;
}

/** By the prefix of a unit, in lower case: `m` for MB, `mi` for MiB. */
export const BYTES_IN: Record<string, number> = {
  k: 1e3,
  m: 1e6,
  g: 1e9,
  t: 1e12,
  ki: 2 ** 10,
  mi: 2 ** 20,
  gi: 2 ** 30,
  ti: 2 ** 40,
};

/** As a workflow file would give it, to three digits. */
export function sizeText(bytes: number): string {
  const unit = ['T', 'G', 'M', 'k'].find((prefix) => bytes >= BYTES_IN[prefix.toLowerCase()]) ?? '';
  return `${figure(bytes / (BYTES_IN[unit.toLowerCase()] ?? 1))}${unit}B`;
}

/** A span of time, for a sentence. */
export function timeText(ms: number): string {
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  if (ms < 120_000) return `${(ms / 1000).toFixed(1)} s`;
  return ms < 7_200_000 ? `${Math.round(ms / 60_000)} min` : `${(ms / 3_600_000).toFixed(1)} h`;
}

/** Rounds to three digits, for a sentence. */
export const figure = (value: number): number => Number(value.toPrecision(3));

export const counted = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? '' : 's'}`;
