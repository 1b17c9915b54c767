/** The arithmetic that the traffic services share. */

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
