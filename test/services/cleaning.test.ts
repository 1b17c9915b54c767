import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import cleaning from '../../src/services/cleaning.js';
import { testService } from '../../src/testing/index.js';
import { readLines, start } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';
import { at, drive, fix, latAt, run, T0 } from './fleet-scenarios.js';

const secondsOf = (fixes) => fixes.map(({ time }) => (time - T0) / 1000);

describe('cleaning', () => {
  it('orders fixes and drops repeats, as the fleet’s clock reaches them', async () => {
    const driver = testService(cleaning);
    await driver.send([2, 0, 1, 1, 4].map((second) => fix(second, second, 1)));
    await driver.advanceTo(at(2));
    expect(secondsOf(driver.take())).toEqual([0, 1, 2]);
    await driver.send([fix(1, 1, 1), fix(1.5, 1, 1), fix(3, 3, 1)]);
    await driver.advanceTo(at(4));
    expect(secondsOf(driver.take())).toEqual([3, 4]);
    expect(driver.skipped).toEqual({ duplicate: 2 });
    expect(driver.deadLetters).toMatchObject([{ reason: 'late', record: { time: at(1.5) } }]);
  });

  it('orders a vehicle that is an hour behind the fleet on its own clock', async () => {
    const driver = testService(cleaning);
    await driver.advanceTo(at(3600));
    await driver.send([3, 1, 2, 17].map((second) => fix(second, second, 1)));
    expect(secondsOf(driver.take())).toEqual([1, 2]);
    await driver.advanceTo(at(3615));
    expect(secondsOf(driver.take())).toEqual([3, 17]);
  });

  it('counts each kind of wrong fix, and keeps one with no position', async () => {
    const bare = { vehicle: 'van', time: at(6) };
    const { output, skipped } = await run(cleaning, [
      fix(0, 0, 10),
      fix(1, 0, 10, { lat: 0, lon: 0 }),
      fix(2, 0, 10, { lat: 91 }),
      fix(3, 30, 114),
      fix(4, 400_000, 10),
      fix(5, 50, 10),
      bare,
    ]);
    expect(output).toEqual([fix(0, 0, 10), fix(5, 50, 10), bare]);
    expect(skipped).toEqual({
      'position 0/0': 1,
      'position off the globe': 1,
      'impossible speed': 1,
      'impossible jump': 1,
    });
  });

  it('recovers when the first fix was the wrong one, and derives no speed from it', async () => {
    const { output, skipped } = await run(cleaning, [fix(0, 400_000), ...[1, 2, 3, 4].map((s) => fix(s, s * 10))]);
    expect(output.map(({ time, speed }) => [time, speed])).toEqual([
      [at(0), undefined],
      [at(3), 10],
      [at(4), 10],
    ]);
    expect(skipped).toEqual({ 'impossible jump': 2 });
  });

  it('is not won over by wrong positions that disagree with each other', async () => {
    const { output } = await run(
      cleaning,
      [0, 9000, 50_000, -7000, 40].map((metres, second) => fix(second, metres)),
    );
    expect(secondsOf(output)).toEqual([0, 4]);
  });

  it('derives a speed that is absent or -1, but not across a long gap', async () => {
    const { output } = await run(cleaning, [
      fix(0, 0),
      fix(120, 1800),
      fix(240, 2400, -1),
      fix(241, 2405, 7),
      fix(900, 3000),
    ]);
    expect(output.map(({ speed }) => speed)).toEqual([undefined, 15, 5, 7, undefined]);
    expect(output.filter(({ speedDerived }) => speedDerived)).toHaveLength(2);
  });

  it('keeps what a fix of the same time adds, also when its twin has left', async () => {
    const driver = testService(cleaning);
    await driver.send([fix(0, 0, 10, { door: 'shut' }), fix(0, 7, 0, { ignition: true, door: 'open' }), fix(9, 50, 0)]);
    await driver.advanceTo(at(20));
    await driver.send([fix(9, 50, 0, { ignition: false }), fix(9, 50, 0, { ignition: false })]);
    await driver.end();
    expect(driver.output).toEqual([
      fix(0, 0, 10, { ignition: true, door: 'open' }),
      fix(9, 50, 0),
      { vehicle: 'van', time: at(9) + 1, ignition: false },
    ]);
  });

  it.each([
    ['oldest', 1],
    ['newest', 1],
    ['oldest', 4],
  ])('keeps a backlog that follows the current fix, %s first, one in %i s', async (first, pace) => {
    const stored = drive([[600, 10]], 30);
    const driver = testService(cleaning);
    await driver.send(fix(600, 6000, 10));
    for (const [index, one] of (first === 'oldest' ? stored : stored.toReversed()).entries()) {
      await driver.advanceTo(at(595 + (index + 1) * pace));
      await driver.send(one);
    }
    await driver.advanceBy('16s');
    expect([driver.output, driver.deadLetters]).toEqual([[...stored, fix(600, 6000, 10)], []]);
  });

  it('waits for a backlog too while the fleet’s clock moves only provisionally', async () => {
    const stored = drive([[600, 10]], 30);
    const driver = testService(cleaning);
    await driver.send(fix(600, 6000, 10));
    for (const [index, one] of stored.entries()) {
      await driver.idleUntil(at(596 + index));
      await driver.send(one);
    }
    await driver.end();
    expect(driver.output).toEqual([...stored, fix(600, 6000, 10)]);
  });

  it('waits between the batches of a long backlog', async () => {
    const stored = drive([[1800, 10]], 30);
    const driver = testService(cleaning);
    await driver.send(fix(1800, 18_000, 10));
    for (let batch = 0; batch < 3; batch++) {
      await driver.advanceTo(at(1796 + batch * 45));
      await driver.send(stored.slice(batch * 20, batch * 20 + 20));
    }
    await driver.advanceBy('16s');
    expect([driver.output, driver.deadLetters]).toEqual([[...stored, fix(1800, 18_000, 10)], []]);
  });

  it('holds the current fix of a live vehicle that drove on unheard, past the source’s lateness', async () => {
    const folder = scratch({
      'workflow.yaml': `sources: { in: { type: http, time: time, lateness: 100ms } }
services: { cleaning: { from: in, use: cleaning, params: { delay: 1h } } }
sinks: { out: { from: cleaning, type: file, path: out.ndjson } }`,
    });
    const { send, settled } = await start(folder, { workers: 1 });
    const shift = Date.now() - at(600);
    const fixes = drive([[601, 10]], 30).map((one) => ({ ...one, time: one.time + shift }));
    const written = (vehicle) => readLines(folder).filter((one) => one.vehicle === vehicle);
    await send([...fixes.slice(0, 3), fixes[20]]);
    await until(async () => {
      await send([{ vehicle: 'other', time: Date.now() }]);
      return written('other').length > 0;
    });
    await settled();
    expect(written('van')).not.toContainEqual(fixes[20]);
  });

  it('withholds a coarse position, unless there is no better one and it shows a move', async () => {
    const coarse = (second, metres) => fix(second, metres, 0, { accuracy: 1000 });
    const { output } = await run(cleaning, [
      coarse(0, 900),
      fix(10, 0, 0, { accuracy: 8 }),
      coarse(200, 3000),
      coarse(400, 1900),
      coarse(600, 9000),
    ]);
    expect(output.map(({ time, lat, accuracy }) => [time, lat, accuracy])).toEqual([
      [at(0), undefined, 1000],
      [at(10), latAt(0), 8],
      [at(200), undefined, 1000],
      [at(400), undefined, 1000],
      [at(600), latAt(9000), 1000],
    ]);
  });

  it('takes a position that catches up after a freeze for no jump', async () => {
    const fixes = drive([[100, 20]]).map((one, second) =>
      second > 10 && second < 90 ? { ...one, lat: latAt(200) } : one,
    );
    expect((await run(cleaning, fixes)).output).toEqual(fixes);
  });

  it('says what to do about a record that is no fix', async () => {
    const { deadLetters } = await run(cleaning, [{ id: 7 }, { vehicle: 'van', time: '12:00' }]);
    expect(deadLetters.map(({ error }) => error)).toEqual([
      expect.stringMatching(/no "vehicle".*profile or fields/),
      expect.stringMatching(/no "time"/),
    ]);
  });

  it('forgets a vehicle that has gone', async () => {
    const driver = testService(cleaning);
    await driver.send(drive([[10, 5]]));
    await driver.advanceBy('1m');
    await driver.advanceBy('61m');
    expect([driver.output.length, driver.keys]).toEqual([10, 0]);
  });

  it('accounts for every fix and emits rising times, whatever the order and the ticks', async () => {
    const step = fc.record({ tick: fc.boolean(), second: fc.nat(100) });
    const property = fc.asyncProperty(fc.array(step, { maxLength: 60, size: 'max' }), async (steps) => {
      const driver = testService(cleaning);
      for (const { tick, second } of steps)
        await (tick ? driver.advanceTo(at(second)) : driver.send(fix(second, 0, 0)));
      await driver.end();
      const seconds = secondsOf(driver.output);
      expect(seconds).toEqual([...new Set(seconds)].sort((a, b) => a - b));
      expect(driver.deadLetters.filter(({ reason }) => reason !== 'late')).toEqual([]);
      const dropped = (driver.skipped.duplicate ?? 0) + driver.deadLetters.length;
      expect(seconds.length + dropped).toBe(steps.filter(({ tick }) => !tick).length);
    });
    await fc.assert(property, { seed: 3, numRuns: 60 });
  });
});
