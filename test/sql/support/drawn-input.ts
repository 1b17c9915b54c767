/** Draws two streams and a table, with NULLs, missing fields, ties and disorder. */

import { seeded } from '../../../src/scaler/random.js';
import type { Oracle } from './oracle.js';

export function dice(seed: number) {
  const random = seeded(seed);
  const int = (least: number, most: number) => least + Math.floor(random() * (most - least + 1));
  const pick = <T>(...items: T[]): T => items[int(0, items.length - 1)];
  const chance = (share: number) => random() < share;
  return {
    int,
    pick,
    chance,
    one: <T>(...ways: (() => T)[]): T => pick(...ways)(),
    some: <T>(...items: T[]): T[] => items.filter(() => chance(0.5)),
    maybe: (text: string, share = 0.5) => (chance(share) ? text : ''),
  };
}

export type Dice = ReturnType<typeof dice>;

export const HOUR = 3_600_000;

/** Moments at which the clocks change, and a zone that is not a whole hour from UTC. */
const CHANGES = [
  ['Europe/Helsinki', '2024-03-31T01:00Z'],
  ['Europe/Helsinki', '2024-10-27T01:00Z'],
  ['America/Chicago', '2024-03-10T08:00Z'],
  ['America/Chicago', '2024-11-03T07:00Z'],
  ['America/Santiago', '2024-09-08T04:00Z'],
  ['America/Santiago', '2024-04-07T03:00Z'],
  ['Asia/Kathmandu', '2024-12-31T18:00Z'],
];

const TEXTS = ['', 'a', 'A', 'ab', 'abc', ' b a ', 'a,b,,c', '50%', 'a_c', "it's", 'Töölö', 'x😀y', '[a]'];

export function drawInput({ int, pick, chance }: Dice, count: number) {
  const [zone, change] = pick(...CHANGES);
  /** Every length in the query is a multiple of it. */
  const unit = pick(1000, 1000, HOUR);
  const span = Math.max(pick(8, 30, 60), count / 8);
  const disorder = pick(0, 2, 6) * unit;
  const [keys, users] = [int(1, 4), count > 100 ? 150 : 6];
  const sparse = (fields: object) =>
    Object.fromEntries(
      Object.entries(fields).flatMap(([name, value]) => (chance(0.06) ? [] : [[name, chance(0.08) ? null : value]])),
    );
  const drawn = Array.from({ length: count }, (_, at) => {
    const time = Date.parse(change) + (int(-span, span) * unit) / 2 + pick(0, 0, 0, 0, -1, 1);
    const fields = sparse({
      k: `k${int(1, keys)}`,
      g: int(1, 3),
      u: int(1, users),
      // Quarters add up exactly in any order.
      x: int(-20, 40) / 4,
      n: int(-3, 6),
      s: pick(...TEXTS),
      f: chance(0.5),
      p: sparse({ q: int(0, 9), r: pick(...TEXTS) }),
      l: Array.from({ length: int(0, 3) }, () => int(0, 4)),
    });
    const record = { id: `r${at}`, time, ...fields };
    return { input: pick('a', 'a', 'b'), record, arrival: time + int(0, disorder) };
  });
  const arrivals = drawn
    .sort((a, b) => a.arrival - b.arrival)
    .map(({ input, record }, seq) => ({ input, record: { ...record, seq } }));
  const table = ['k1', 'k2', 'k4', 'k9'].map((id) => ({
    id,
    ...sparse({ g: int(1, 3), x: int(0, 20) / 4, s: pick(...TEXTS) }),
  }));
  const recordsOf = (name: string) => arrivals.filter(({ input }) => input === name).map(({ record }) => record);
  return { zone, unit, arrivals, a: recordsOf('a'), b: recordsOf('b'), t: table };
}

export type DrawnInput = ReturnType<typeof drawInput>;

const TABLE_TYPES = { id: 'VARCHAR', g: 'BIGINT', x: 'DOUBLE', s: 'VARCHAR' };
const TYPES = {
  ...TABLE_TYPES,
  time: 'BIGINT',
  seq: 'BIGINT',
  k: 'VARCHAR',
  u: 'BIGINT',
  n: 'BIGINT',
  f: 'BOOLEAN',
  p: { q: 'BIGINT', r: 'VARCHAR' },
  l: ['BIGINT'],
};

export async function loadInput(oracle: Oracle, { a, b, t }: DrawnInput) {
  await oracle.load('a', TYPES, a);
  await oracle.load('b', TYPES, b);
  await oracle.load('t', TABLE_TYPES, t);
}
