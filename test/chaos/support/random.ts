import { createHash } from 'node:crypto';

export const SEED = Number(process.env.CHAOS_SEED ?? 1);

/** Gives whole numbers from 0 up to, but not including, the limit. */
export type Random = (limit: number) => number;

export function seeded(seed = SEED): Random {
  if (!Number.isInteger(seed)) throw new Error('CHAOS_SEED must be a whole number');
  let draws = 0;
  return (limit) => createHash('sha256').update(`${seed} ${draws++}`).digest().readUInt32LE() % limit;
}
