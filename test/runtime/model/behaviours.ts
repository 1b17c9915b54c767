/** The arithmetic of the generated services. Both the services and the sequential evaluation use it; neither order nor state is here. */

export interface Reading {
  vehicle: string;
  lane: number;
  n: number;
}

/** Order-sensitive, so that any reordering, loss or repeat shows in every later value. */
export const mix = (total: number, n: number) => (total * 31 + n + 7) % 1_000_003;
export const copies = (reading: Reading, salt: number) =>
  Array.from({ length: (reading.n + salt) % 3 }, (_, copy) => ({ ...reading, n: mix(reading.n, copy + salt) }));
export const isPoison = (n: number) => n % 37 === 0;
export const isBroadcast = (reading: Reading) => reading.n % 11 === 0;
export const keyOf = (reading: Reading, by: string) => (by === 'lane' ? `lane${reading.lane}` : reading.vehicle);
export const TIMER_DELAY = 400_000;

export const STATELESS = ['copy', 'await-copy', 'fragile'] as const;
export const KEYED = [
  'scan',
  'await-scan',
  'scan-await-fail',
  'overtake',
  'timer',
  'await-timer',
  'broadcast',
] as const;
