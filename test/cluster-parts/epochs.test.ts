import { describe, expect, it } from 'vitest';
import { cutIntoStages, type Stage } from '../../src/cluster/stages.js';
import { TaskInbox } from '../../src/cluster/tasks/exchange.js';
import { mergedTick } from '../../src/cluster/tasks/journal-reader.js';
import { Window } from '../../src/cluster/tasks/window.js';
import { Batch } from '../../src/runtime/engine/batch.js';
import { planOf } from './support.js';

describe('an inbox', () => {
  const stages = cutIntoStages(
    planOf({ services: { keyed: { from: ['in'] } }, sinks: { out: { from: ['keyed'], type: 'stdout' } } }),
    2,
  );
  const [keyed, sink] = [...stages.values()] as Stage[];
  const marker = (epoch: number) => ({ epoch, first: 1, last: 1, revision: 1, follows: 0, watermarks: {} });
  const batch = (epoch: number, { id }: Stage) => ({ epoch, node: id, batch: new Batch().pack() });
  const fill = (inbox: TaskInbox) => {
    inbox.add('sequencer', 10, { markers: [marker(0), marker(1)], batches: [batch(0, keyed)], done: [] });
    inbox.add('_any.0', 12, { markers: [], batches: [batch(0, sink), batch(1, sink)], done: [[keyed.id, 1]] });
    inbox.add('_any.1', 14, { markers: [], batches: [], done: [[keyed.id, 0]] });
    return inbox;
  };

  it('releases an epoch once its marker is there and every task upstream is done with it', () => {
    const inbox = fill(new TaskInbox(-1));
    const ready = (stage: Stage, revision = 1) => [0, 1, 2].filter((at) => inbox.isReady(stage, stages, at, revision));
    expect([ready(keyed), ready(sink), ready(keyed, 2)]).toEqual([[0, 1], [0], []]);
    expect(inbox.take(sink, 0).batches).toEqual([batch(0, sink)]);
    expect(inbox.take(keyed, 0).batches).toEqual([batch(0, keyed)]);
  });

  it('keeps its place at the oldest parcel that is still needed, and passes over finished epochs when read again', () => {
    const inbox = fill(new TaskInbox(-1));
    inbox.finish(0);
    expect(inbox.oldestOffset).toBe(10);
    inbox.finish(1);
    expect([inbox.oldestOffset, inbox.oldest]).toEqual([Infinity, undefined]);

    const again = fill(new TaskInbox(0));
    expect(again.oldest?.epoch).toBe(1);
    expect(again.isReady(sink, stages, 1, 1)).toBe(false);
    again.add('_any.1', 16, { markers: [], batches: [], done: [[keyed.id, 1]] });
    expect(again.isReady(sink, stages, 1, 1)).toBe(true);
    expect(again.take(sink, 1).batches).toEqual([batch(1, sink)]);
  });
});

describe('the window', () => {
  /** An endless backlog into a queue of so many messages a second, behind some hops. Gives the last half minute. */
  function simulate(conditionsAt: (ms: number) => [rate: number, hopsMs: number]) {
    const window = new Window(() => 4);
    const ends: { at: number; messages: number }[] = [];
    let [busyUntil, longestMs] = [0, 0];
    for (let now = 0; now < 120_000; now += 100) {
      window.finished(
        ends.findLastIndex(({ at }) => at <= now),
        now,
      );
      const messages = window.room;
      if (messages === 0) continue;
      window.sent(ends.length, messages, true, now);
      const [rate, hopsMs] = conditionsAt(now);
      busyUntil = Math.max(busyUntil, now) + (1000 * messages) / rate;
      ends.push({ at: busyUntil + hopsMs, messages });
      if (now > 90_000) longestMs = Math.max(longestMs, busyUntil - now);
    }
    const done = ends.filter(({ at }) => at > 90_000 && at <= 120_000).reduce((sum, end) => sum + end.messages, 0);
    return { rate: done / 30, longestMs };
  }

  it.each([
    [20, 20, 200],
    [20_000, 20_000, 200],
    [20_000, 2000, 200],
    [2000, 2000, 3000],
  ])(
    'keeps a service busy and its queue short, from %d to %d messages a second and %d ms of hops',
    (before, after, hopsMs) => {
      const { rate, longestMs } = simulate((ms) => (ms < 30_000 ? [before, 200] : [after, hopsMs]));
      expect(rate).toBeGreaterThan(0.9 * after);
      expect(longestMs).toBeLessThan(3000 + 3 * hopsMs);
    },
  );

  it('bounds the epochs in flight even if they are empty', () => {
    const window = new Window(() => 4);
    let epochs = 0;
    while (window.room > 0 && epochs < 1000) window.sent(epochs++, 0, false, 0);
    expect(epochs).toBe(256);
    window.finished(0, 1);
    expect(window.room).toBeGreaterThan(0);
  });
});

describe('merged ticks', () => {
  const plan = planOf({
    sources: {
      far: { type: 'mqtt', url: 'mqtt://127.0.0.1', topic: 'far', site: 'edge', idleTimeout: '10s' },
      web: { type: 'http', idleTimeout: '10s' },
      log: { type: 'file', path: 'log.ndjson' },
    },
    sinks: { out: { from: ['far', 'web', 'log'], type: 'stdout' } },
  });
  const { far, web, log } = plan.ids;

  it('list every source, never go back, and stop waiting for a site that is cut off', () => {
    const known = { sources: {}, wall: 0 };
    const tick = (wall: number, sources = {}, heard: number[] = []) => {
      const merged = mergedTick(known, { wall, sources }, new Set(heard), plan);
      return [merged.wall, ...[far, web, log].map((id) => merged.sources[id].activity)];
    };
    expect(tick(1000, { [far]: { activity: 'idle' } })).toEqual([1000, 'idle', 'active', 'active']);
    expect(tick(500)).toEqual([1000, 'idle', 'active', 'active']);
    expect(tick(60_000)).toEqual([60_000, 'offline', 'idle', 'active']);
    expect(tick(61_000, { [log]: { activity: 'ended' } }, [web])).toEqual([61_000, 'offline', 'active', 'ended']);
    expect(tick(62_000, { [far]: { activity: 'active' } })).toEqual([62_000, 'active', 'active', 'ended']);
  });
});
