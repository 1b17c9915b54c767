import { expect, it } from 'vitest';
import { statusLines } from '../../src/cli/status-text.js';
import { reasonOnlyRepeats } from '../../src/scaler/live/live-scaler.js';

const idle = {
  ...{ name: 'fleet', state: 'running', ready: true, revision: 1, workers: 1, backlog: 9, deadLetters: 0 },
  ...{
    sources: [],
    services: [],
    sinks: [],
    storage: { stores: [], problems: [] },
    scheduling: { scheduler: 'adaptive' },
  },
};

it('heads the status with the lag, and with the latency if anything has passed', () => {
  expect(statusLines({ ...idle, lagMs: 0 })[0]).toContain('9 messages waiting, lag 0 ms, 0 dead letters');
  const [busy] = statusLines({ ...idle, lagMs: 12_340, latencyMs: { p50: 7.6, p99: 1500 } });
  expect(busy).toContain('lag 12.3 s, latency 8 ms (p99 1.5 s)');
});

it("leaves out a rescale's reason only if it repeats the summary", () => {
  const pool = (size: number) => Array(size).fill({ site: 'local', offer: 'replica' });
  const before = { a: pool(1), b: pool(1) };
  const load = { rate: 31, msPerRecord: 50, selectivity: 1, backlog: 4 };
  const shown = [{ service: 'a', ...load, replicasBefore: 1, replicasAfter: 2 }];
  expect(reasonOnlyRepeats('adaptive', before, { ...before, a: pool(2) }, shown)).toBe(true);
  expect(reasonOnlyRepeats('adaptive', before, { a: pool(2), b: pool(2) }, shown)).toBe(false);
  expect(reasonOnlyRepeats('./rush-hour.ts', before, { ...before, a: pool(2) }, shown)).toBe(false);
});
