import { expect, test } from 'vitest';
import { Backoff, backoffDelay } from '../../src/base/backoff.js';

test('the delay grows to the longest, and starts again after a reset', () => {
  const backoff = new Backoff({ firstMs: 100, longestMs: 500 });
  expect([1, 2, 3, 4].map(() => backoff.next())).toEqual([100, 200, 400, 500]);
  backoff.reset();
  expect(backoff.next()).toBe(100);
});

test('jitter takes off no more than its share, and very many failures give a finite delay', () => {
  const policy = { firstMs: 100, longestMs: 1000, factor: 3, jitter: 0.5 };
  expect([0, 1].map((random) => backoffDelay(policy, 2, random))).toEqual([150, 300]);
  expect(backoffDelay(policy, 100_000, 1)).toBe(1000);
  expect(backoffDelay(policy, 0)).toBe(0);
});

test('an abort ends a wait', async () => {
  const stop = new AbortController();
  const waiting = new Backoff({ firstMs: 3_600_000, longestMs: 3_600_000 }).wait(stop.signal);
  stop.abort();
  await expect(waiting).resolves.toBeUndefined();
});
