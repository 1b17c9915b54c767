import { expect, it } from 'vitest';
import { statusLines } from '../../src/cli/status-text.js';
import { furtherReason } from '../../src/runtime/changes/further-reason.js';
import { describeResize, sentence } from '../../src/scaler/schedulers/adaptive/elastic.js';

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
  const summary = ['a grows from 1 to 2 on worker 0 for 31 records/s at 50 ms each with 4 waiting'];
  const replica = { site: 'local' };
  const grows = (name: string) =>
    describeResize(
      { sites: [] },
      { name, rate: 30, mi: 50, backlog: 4, concurrency: 1 },
      [replica],
      [replica, replica],
    );
  expect(furtherReason({ summary, reason: sentence([grows('a')]) })).toBeUndefined();
  for (const reason of [sentence([grows('a'), grows('b')]), 'The rush hour starts at 7.']) {
    expect(furtherReason({ summary, reason })).toBe(reason);
  }
});
