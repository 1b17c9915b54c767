import '../../src/app/connectors.js';
import { expect, it } from 'vitest';
import { cutEntries } from '../../src/runtime/executor/epochs.js';
import { ByteWriter } from '../../src/storage/byte-writer.js';
import { EntryKind, writeEntry } from '../../src/storage/entries.js';
import { Timing } from '../../src/telemetry/timing.js';

it('gives lag and latency from a sample of arrivals, and counts a replayed epoch once', () => {
  const out = new ByteWriter();
  for (let at = 1; at <= 1000; at++) writeEntry(out, EntryKind.message, 1, { payload: '' }, at);
  const cut = cutEntries(out.bytes(), 1, Infinity, Infinity);
  let now = 2000;
  const timing = new Timing(() => now);
  timing.started(0, cut);
  expect(timing.status(false).lagMs).toBe(1999);
  timing.completed(0);
  timing.started(0, cut);
  timing.completed(0);
  const { lagMs, latencyMs, latencyHistogram } = timing.status(false);
  expect(lagMs).toBe(0);
  expect(Math.abs(latencyMs.p50 / 1500 - 1)).toBeLessThan(0.04);
  expect(Math.abs(latencyMs.p99 / 1990 - 1)).toBeLessThan(0.04);
  expect(latencyHistogram.counts.filter(Boolean)).toEqual([1000]);
  now = 9000;
  expect(timing.status(true).latencyMs).toBeUndefined();
  expect(timing.status(true).lagMs).toBeGreaterThanOrEqual(8000);
});

it("does not take a capture's old arrival times for latency", () => {
  const timing = new Timing(() => 50_100);
  timing.started(0, { last: 1, tick: { wall: 50_000 } });
  timing.started(1, { last: 2, arrivals: [{ at: 7, count: 1 }] });
  expect(timing.status(false).lagMs).toBe(100);
});
