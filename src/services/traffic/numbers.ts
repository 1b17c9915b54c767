/** The arithmetic that the traffic services share, and conversions between units. */

export function clamp(value: number, least: number, most: number): number {
  return Math.min(most, Math.max(least, value));
}

export function rounded(value: number, decimals = 2): number {
  return Math.round(value * 10 ** decimals) / 10 ** decimals;
}

/** A finite number, also when a feed wrote it as text. Null and all else are unknown, never 0. */
export function numberIn(value: unknown): number | undefined {
  const number = typeof value === 'string' && value.trim() !== '' ? Number(value) : value;
  return Number.isFinite(number) ? (number as number) : undefined;
}

/** The weight that is left of a measurement after some time. A half-life of 0 remembers nothing. */
export function decay(elapsed: number, halfLife: number): number {
  return halfLife === 0 ? 0 : 0.5 ** (elapsed / halfLife);
}

/** Each unit's size in the first of its kind, and where its zero lies in that one. */
const UNITS = {
  speed: { 'm/s': [1], 'km/h': [1 / 3.6], mph: [0.44704], kn: [1852 / 3600] },
  length: { m: [1], km: [1000], cm: [0.01], ft: [0.3048], mi: [1609.344] },
  temperature: { C: [1], F: [5 / 9, -160 / 9], K: [1, -273.15] },
  precipitation: { 'mm/h': [1], 'mm/min': [60], 'in/h': [25.4] },
  share: { percent: [1], fraction: [100] },
  duration: { s: [1], ms: [0.001], min: [60], h: [3600] },
} satisfies Record<string, Record<string, [size: number, zero?: number]>>;

export type Conversion = (value: number) => number;

export function unitsOf(kind: keyof typeof UNITS): string[] {
  return Object.keys(UNITS[kind]);
}

export function conversion(from: string, to: string): Conversion {
  const [source, target] = [find(from), find(to)];
  if (source.kind !== target.kind) throw new TypeError(`${from} is a ${source.kind} and ${to} is a ${target.kind}`);
  return (value) => (value * source.size + source.zero - target.zero) / target.size;
}

function find(written: string): { kind: string; size: number; zero: number } {
  const wanted = written.replace('°', '').toLowerCase();
  for (const [kind, units] of Object.entries<Record<string, number[]>>(UNITS)) {
    for (const [name, [size, zero = 0]] of Object.entries(units)) {
      if (name.toLowerCase() === wanted) return { kind, size, zero };
    }
  }
  throw new TypeError(
    `there is no unit "${written}"; the units are ${Object.values(UNITS).flatMap(Object.keys).join(', ')}`,
  );
}
