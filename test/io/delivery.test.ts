import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { Deferred } from '../../src/base/waiting.js';
import type { Sink } from '../../src/connector/connect.js';
import type { Receipt } from '../../src/connector/define.js';
import { Delivery } from '../../src/runtime/io/delivery.js';
import { silentLogger } from '../../src/telemetry/logger.js';
import { until } from '../support/scratch.js';
import { openStorage } from './storage.js';

async function start(open: () => Sink) {
  const outbox = await (await openStorage()).outbox('out');
  // Two records, each an empty id and route and a one-letter payload.
  const bytes = Buffer.from(['a', 'b'].map((letter) => `${'\0'.repeat(8)}\x01\0\0\0${letter}`).join(''));
  outbox.append(1, { count: 2, bytes });
  const warn = vi.fn();
  return { outbox, warn, delivery: new Delivery({ outbox, open, log: { ...silentLogger, warn } }) };
}

const sink = (write: Sink['write']): Sink => ({ open: async (mark) => mark ?? 'opened', write, close: async () => {} });
const into = (got: string[]) =>
  sink(async (records) => {
    got.push(...records.map(({ payload }) => String(payload)));
    return 'written';
  });
const refusing = () => sink(() => Promise.reject(new Error('refused')));

test('retries with a new sink, and logs the outage once', async () => {
  const got: string[] = [];
  let tries = 0;
  const { delivery, outbox, warn } = await start(() => (++tries <= 3 ? refusing() : into(got)));
  await delivery.drained();
  await delivery.stop(1000);
  expect([got, delivery.problem, warn.mock.calls.length]).toEqual([['a', 'b'], undefined, 1]);
  expect(outbox.cursor).toEqual({ delivered: 2, mark: 'written' });
});

test.each([
  ['fails', () => Promise.reject(new Error('refused'))],
  ['hangs', () => new Promise<undefined>(() => {})],
])('waiting records go to the replacement of a sink that %s', async (_how, behaviour) => {
  const write = vi.fn(behaviour);
  const { delivery } = await start(() => sink(write));
  await until(() => write.mock.calls.length);
  const got: string[] = [];
  delivery.replace(() => into(got));
  await delivery.stop(60_000);
  expect(got).toEqual(['a', 'b']);
});

test("logs each of a sink's warnings once, where no status takes them", async () => {
  const { delivery, warn } = await start(() =>
    sink(async (_records, receipt) => {
      receipt.warn('one');
      receipt.warn('one', 'two');
      return undefined;
    }),
  );
  await delivery.drained();
  await delivery.stop(1000);
  expect([warn.mock.calls.map(([, message]) => message), delivery.problem]).toEqual([['one', 'two'], undefined]);
});

test('a stop does not wait for a failing sink, and keeps its records', async () => {
  const { delivery, outbox } = await start(refusing);
  await until(() => delivery.problem === 'refused');
  await delivery.stop(3_600_000);
  expect(outbox.cursor).toEqual({ delivered: 0, mark: 'opened' });
});

describe('a write that does not answer', () => {
  async function hang() {
    vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] });
    onTestFinished(() => void vi.useRealTimers());
    const answer = new Deferred();
    const write = vi.fn((_records, _receipt: Receipt) => answer.promise.then(() => undefined));
    const started = await start(() => sink(write));
    await until(() => write.mock.calls.length);
    const logged = () => started.warn.mock.calls.map(([{ problem }]) => problem);
    return { ...started, answer, logged, receipt: write.mock.calls[0][1] };
  }

  test('is reported after 30 s, logged once, and cleared by its answer', async () => {
    const { delivery, answer, logged } = await hang();
    vi.advanceTimersByTime(29_999);
    expect(delivery.problem).toBeUndefined();
    vi.advanceTimersByTime(1);
    expect(delivery.problem).toBe('A write has not answered for 30 s');
    vi.advanceTimersByTime(90_000);
    expect(delivery.problem).toBe('A write has not answered for 120 s');
    answer.resolve();
    await delivery.drained();
    vi.advanceTimersByTime(60_000);
    expect([delivery.problem, logged()]).toEqual([undefined, ['A write has not answered for 30 s']]);
    await delivery.stop(1000);
  });

  test("is timed from its last progress, and gives way to the sink's own account", async () => {
    const { delivery, answer, logged, receipt } = await hang();
    vi.advanceTimersByTime(20_000);
    await receipt.settled(1);
    vi.advanceTimersByTime(20_000);
    expect(delivery.problem).toBeUndefined();
    vi.advanceTimersByTime(10_000);
    receipt.waiting('timed out');
    vi.advanceTimersByTime(60_000);
    expect([delivery.problem, logged()]).toEqual(['timed out', ['A write has not answered for 30 s', 'timed out']]);
    answer.resolve();
    await delivery.stop(1000);
  });
});
