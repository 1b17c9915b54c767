import fc from 'fast-check';
import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest';
import { Delivery } from '../../src/runtime/io/delivery.js';
import { silentLogger } from '../../src/telemetry/logger.js';

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const pass = (seconds: number) => vi.advanceTimersByTimeAsync(seconds * 1000);
const named = (name: string, count: number) => Array.from({ length: count }, (_, n) => `${name}${n}`);
const isBad = (id: string) => id.startsWith('bad');

// One sink waits for each answer, as HTTP's does. The other has several records on their way, as MQTT's and Kafka's do.
describe.each([1, 5])('with %i records in flight', (window) => {
  function rig() {
    const records = [];
    const listeners = new Set<() => void>();
    const outbox = {
      appended: 0,
      readable: 0,
      cursor: { delivered: 0 },
      onProgress: (listener) => listeners.add(listener) && (() => listeners.delete(listener)),
      read: async (from) => records.slice(from, from + 40),
      advance: (cursor) => Object.assign(outbox, { cursor }),
      saveCursor: async () => {},
    };
    const sink = {
      open: async () => undefined,
      close: async () => {},
      async write(batch, receipt) {
        for (let from = 0; from < batch.length && !receipt.halted; from += window) {
          for (const record of batch.slice(from, from + window)) {
            state.offers++;
            if (state.refuses(record.id)) receipt.reject(record, 'no', 'because');
            else state.got.push(record.id);
          }
          await receipt.settled(Math.min(batch.length, from + window));
        }
      },
    };
    const keep = async (rejections) => void state.letters.push(...rejections.map(({ record }) => record.id));
    const warn = vi.fn();
    const open = () => new Delivery({ outbox, open: () => sink, keep, log: { ...silentLogger, warn } });
    const state = {
      got: [],
      letters: [],
      offers: 0,
      refuses: isBad,
      warn,
      outbox,
      delivery: open(),
      add(...ids: string[]) {
        outbox.appended = outbox.readable = records.push(...ids.map((id) => ({ id })));
        for (const listener of listeners) listener();
        return pass(0);
      },
      async restart() {
        await Promise.all([state.delivery.stop(0), pass(0.01)]);
        state.delivery = open();
      },
    };
    return state;
  }

  test('a destination that refuses everything is down, and gets all in order once it is mended', async () => {
    const it = rig();
    await it.add('before');
    it.refuses = () => true;
    await it.add(...named('a', 500));
    await pass(600);
    expect(it.delivery.problem).toBe('The destination refuses every record: no: because');
    expect(it.warn.mock.calls).toEqual([[{ problem: it.delivery.problem }, expect.any(String)]]);
    // Each record once, and the first every five seconds.
    expect(it.offers).toBeLessThan(500 + 130);
    await it.restart();
    await pass(60);
    it.refuses = isBad;
    await pass(5);
    expect([it.got, it.letters, it.delivery.problem]).toEqual([['before', ...named('a', 500)], [], undefined]);
  });

  test.each([0.1, 4, 7, 11, 3600])('so it is when a record comes every %f s', async (gap) => {
    const it = rig();
    for (const [at, id] of named('a', 8).entries()) {
      it.refuses = () => at >= 2;
      await it.add(id);
      await pass(gap);
    }
    it.refuses = isBad;
    await pass(5);
    expect([it.got, it.letters]).toEqual([named('a', 8), []]);
  });

  test('a bad first record waits for the next, across a restart, and does not delay it', async () => {
    const it = rig();
    await it.add('bad');
    await pass(600);
    expect([it.letters, it.delivery.problem]).toEqual([[], expect.stringMatching(/waits until the next.*because/)]);
    await it.restart();
    await pass(60);
    await it.add('good');
    expect([it.got, it.letters, it.delivery.problem]).toEqual([['good'], ['bad'], undefined]);
    expect(it.outbox.cursor).toMatchObject({ delivered: 2, rejected: 1 });
  });

  test('a bad record just after a good one becomes a dead letter with none behind it', async () => {
    const it = rig();
    await it.add('good');
    await it.add('bad');
    await pass(15);
    expect([it.got, it.letters, it.delivery.problem]).toEqual([['good'], ['bad'], undefined]);
    expect(it.warn.mock.calls).toEqual([[{ problem: 'no: because' }, expect.stringContaining('dead letters')]]);
  });

  test('good records get past the long run of bad ones that a broken version made', async () => {
    const it = rig();
    await it.add(...named('bad', 5000), ...named('a', 100));
    await pass(60);
    expect([it.got, it.letters]).toEqual([named('a', 100), named('bad', 5000)]);
  });

  test('a record that overtakes at the moment of mending is sent again in its place', async () => {
    const it = rig();
    it.refuses = () => true;
    await it.add(...named('a', 30));
    it.refuses = (id) => it.got.length === 0 && id !== 'a20';
    await pass(60);
    expect([it.got, it.letters]).toEqual([['a20', ...named('a', 30)], []]);
  });

  test('at the end of the input, many refused records are still an outage', async () => {
    const it = rig();
    await it.add('good', ...named('bad', 11));
    void it.delivery.drained();
    await pass(600);
    expect([it.letters, it.outbox.cursor.delivered]).toEqual([[], 1]);
  });

  test('however records come, the good are delivered once and in order, and the bad are dead letters', async () => {
    const step = fc.record({
      bad: fc.array(fc.boolean(), { maxLength: 12 }),
      seconds: fc.constantFrom(0, 0.3, 20),
      restart: fc.boolean(),
    });
    const property = fc.asyncProperty(fc.array(step, { maxLength: 8 }), async (steps) => {
      const it = rig();
      const all = [];
      for (const { bad, seconds, restart } of steps) {
        const ids = bad.map((is, n) => `${is ? 'bad' : 'good'}${all.length + n}`);
        all.push(...ids);
        await it.add(...ids);
        await pass(seconds);
        if (restart) await it.restart();
      }
      await it.add('last');
      await pass(60);
      expect([it.got, it.letters]).toEqual([[...all.filter((id) => !isBad(id)), 'last'], all.filter(isBad)]);
    });
    await fc.assert(property, { seed: 4, numRuns: 100 });
  });
});
