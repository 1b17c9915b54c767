import { expect, test } from 'vitest';
import { check } from './check.js';

const FIRST_SEED = Number(process.env.FIRST_SEED ?? 0);
const SEEDS = Number(process.env.SEEDS ?? 750);

test('drawn pipelines give what RxJS gives, however often they are rebuilt', {
  timeout: 120_000 + SEEDS * 50,
}, async () => {
  const failures = [];
  for (let seed = FIRST_SEED; seed < FIRST_SEED + SEEDS; seed++) {
    await check(seed).catch(({ message, actual, expected }) =>
      failures.push(`${message}\n  got ${actual}\n  not ${expected}`),
    );
  }
  // The shortest are the easiest to read.
  const shortest = failures.sort((a, b) => a.length - b.length).slice(0, 12);
  expect(failures.length, shortest.join('\n')).toBe(0);
});
