import { aggregates, intervalJoin, latestJoin, silence, tumblingWindow, type WindowResult } from 'contraflow';
import fc from 'fast-check';
import { pipe } from 'rxjs';
import { describe, expect, test } from 'vitest';
import { Batch } from '../../src/runtime/engine/batch.js';
import { Clock } from '../../src/runtime/time/clock.js';
import { sampleTimes } from '../../src/runtime/time/senders.js';
import cleaning from '../../src/services/cleaning.js';
import silentVehicle from '../../src/services/silent-vehicle.js';
import { topologyOf } from '../../src/workflow/topology.js';
import { planOf } from '../cluster-parts/support.js';
import { BROKER, countsOf, FILE, type Fix, feed, fleet, HTTP, lastResults, NOON } from './feed.js';

const MINUTE = 60_000;
const HOUR = 60 * MINUTE;
const builtIn =
  (service, params = {}) =>
  (fixes$) =>
    service.pipeline(fixes$, { params: service.params(params) });
const tens = (clock: 'fleet' | 'key') => tumblingWindow('tens', { size: '10s', clock, aggregate: aggregates.count() });
const isEven = (fix: Fix) => Math.floor(fix.time / 1000) % 2 === 0;
const sides = { left: isEven, right: (fix: Fix) => !isEven(fix) };

const operators = () => ({
  windows: tens('fleet'),
  ownWindows: tens('key'),
  minutes: pipe(
    tens('fleet'),
    tumblingWindow('minutes', { size: '1m', aggregate: aggregates.sum((ten: WindowResult<number>) => ten.value) }),
  ),
  pairs: intervalJoin('pairs', { ...sides, after: '1s' }),
  latest: latestJoin('latest', { ...sides, maxAge: '1s' }),
  cleaned: builtIn(cleaning),
  silence: silence('silence', { after: '15s' }),
  silentVehicle: builtIn(silentVehicle, { after: '15s' }),
});

type Rig = ReturnType<typeof feed>;
const alertsOf = ({ output }: Rig) => [
  ...output.silence.map(({ key, phase }) => `${key} ${phase}`),
  ...output.silentVehicle.map(({ vehicle, type }) => `${vehicle} ${type}`),
];

/** No alert has come so far, and once the source is quiet, every operator has given all that the fixes make. */
function expectWhole(rig: Rig, quietSeconds = 160) {
  const fixes = rig.sent;
  expect(alertsOf(rig)).toEqual([]);
  rig.drive(quietSeconds, []);
  const { windows, ownWindows, minutes, pairs, latest, cleaned } = rig.output;
  expect(rig.letters).toEqual([]);
  expect(lastResults(windows)).toEqual(countsOf(fixes, 10_000));
  expect(lastResults(ownWindows)).toMatchObject(countsOf(fixes, 10_000));
  expect(lastResults(minutes)).toEqual(countsOf(fixes, MINUTE));
  const has = new Set(fixes.map(({ vehicle, time }) => `${vehicle}@${time}`));
  const lefts = fixes.filter(isEven);
  const withPartner = (step: number) =>
    lefts.filter(({ vehicle, time }) => has.has(`${vehicle}@${time + step}`)).length;
  expect([pairs.length, latest.length, latest.filter(({ right }) => right).length, cleaned.length]).toEqual([
    withPartner(1000),
    lefts.length,
    withPartner(-1000),
    fixes.length,
  ]);
}

describe.each([1, 3, 70])('a fleet of %d', (size) => {
  const vehicles = fleet(size);

  test('loses nothing to a record that is 9 minutes ahead, not even the vehicle that sent it', () => {
    const rig = feed(operators());
    const wrong = { vehicle: 'v0', time: NOON + 9 * MINUTE + 20_000 };
    rig.drive(60, vehicles, (second) => second === 20 && rig.send([wrong]));
    expectWhole(rig, 660);
  });

  test('loses nothing to a dead link whose backlog comes in order', () => {
    const rig = feed(operators(), { in: BROKER });
    rig.drive(33, vehicles);
    rig.drive(55, [], (second) => second === 20 && rig.down.add('in'));
    rig.down.clear();
    rig.send(rig.backlog(55, vehicles));
    rig.drive(20, vehicles);
    expectWhole(rig);
  });

  test('loses nothing when its HTTP sender backs off after a restart', () => {
    const rig = feed(operators());
    rig.drive(33, vehicles);
    rig.restart(2);
    rig.drive(53, []);
    expect(lastResults(rig.output.windows)).toEqual(countsOf(rig.sent, 10_000));
    rig.send(rig.backlog(55, vehicles));
    rig.drive(20, vehicles);
    expectWhole(rig);
  });

  test('loses nothing when each vehicle uploads its own backlog, one after another', () => {
    const rig = feed(operators());
    rig.drive(33, vehicles);
    rig.restart(120);
    const back: string[] = [];
    rig.drive(45, back, (second) => {
      for (const vehicle of vehicles.filter((_, at) => (at * 41) % 45 === second)) {
        rig.send(rig.backlog(121 + second, [vehicle]));
        back.push(vehicle);
      }
    });
    expectWhole(rig);
  });

  test.each([-56 * 365 * 24 * HOUR, -HOUR, -20_000, HOUR])(
    'loses nothing to a gateway that boots %d ms off',
    (skew) => {
      const rig = feed(operators());
      rig.skew = skew;
      rig.tick();
      rig.drive(45, vehicles);
      expect(Object.keys(lastResults(rig.output.windows))).toContain(`v0@${NOON + 20_000}`);
      expectWhole(rig);
    },
  );

  test.each([
    [-HOUR, 0],
    [0, 24 * HOUR],
  ])('loses nothing when the clock steps from %d to %d ms off', (before, after) => {
    const rig = feed(operators());
    rig.skew = before;
    rig.drive(25, vehicles);
    rig.skew = after;
    rig.tick();
    rig.drive(30, vehicles);
    expectWhole(rig);
  });

  test('raises no alert for a night in which the gateway was off and its clock stood still', () => {
    const rig = feed(operators(), { in: BROKER });
    rig.drive(20, vehicles);
    rig.skew = -8 * HOUR;
    rig.restart(8 * 3600);
    rig.drive(40, vehicles);
    expectWhole(rig);
  });
});

describe('one sender among many', () => {
  const vehicles = fleet(20);

  test.each([0, 3 * HOUR])(
    'cannot move the clock by talking more than all the rest, with the gateway %d ms ahead',
    (skew) => {
      const rig = feed({ windows: tens('fleet') });
      rig.skew = skew;
      const burst = () => Array.from({ length: 30 }, () => ({ vehicle: 'fast', time: rig.now + 9 * MINUTE }));
      rig.drive(60, vehicles, () => rig.send(burst()));
      expect([rig.letters, rig.time().watermark]).toEqual([[], rig.now - 100 - 5001]);
    },
  );

  test('that is hours ahead and alone all night makes nobody late in the morning', () => {
    const rig = feed({ windows: tens('fleet') });
    rig.drive(700, [], () => rig.send([{ vehicle: 'fast', time: rig.now + 5 * HOUR }]));
    expect(rig.output.windows.length).toBeGreaterThan(60);
    rig.sent = [];
    rig.drive(30, vehicles);
    rig.drive(60, []);
    expect(rig.letters).toEqual([]);
    expect(lastResults(rig.output.windows)).toMatchObject(countsOf(rig.sent, 10_000));
  });

  test('that is further ahead than maxAhead gives dead letters', () => {
    const rig = feed({ windows: tens('fleet') });
    rig.drive(30, vehicles, () => rig.send([{ vehicle: 'fast', time: rig.now + HOUR }]));
    expect(rig.letters).toEqual(Array(30).fill('future'));
  });

  test('that moves still drives the clock while the others repeat their last fix', () => {
    const rig = feed({});
    rig.drive(5, vehicles);
    const parked = rig.backlog(1, vehicles);
    rig.drive(100, [], (second) => rig.send(second % 30 === 9 ? [...parked, ...rig.backlog(1, ['moving'])] : parked));
    expect(rig.time().watermark).toBe(rig.now - 100 - 5001);
  });
});

describe('real silence', () => {
  const SILENT = ['v0 silent', 'v0 vehicle-silent'];

  test('is reported while the others send', () => {
    const rig = feed(operators());
    rig.drive(10, fleet(20));
    rig.drive(21, fleet(20).slice(1));
    expect(alertsOf(rig)).toEqual(SILENT);
  });

  test('is reported when the only vehicle stops', () => {
    const rig = feed(operators());
    rig.drive(10, ['v0']);
    rig.drive(52, []);
    expect(alertsOf(rig)).toEqual(SILENT);
  });

  test('is reported after a restart, once the vehicle has had time to return', () => {
    const rig = feed(operators());
    rig.drive(10, fleet(5));
    rig.restart(2);
    rig.drive(60, fleet(5).slice(1));
    expect(alertsOf(rig)).toEqual([]);
    rig.drive(25, fleet(5).slice(1));
    expect(alertsOf(rig)).toEqual(SILENT);
  });

  test('of a whole fleet at once is taken for a lost link, but not for ever', () => {
    const rig = feed(operators());
    rig.drive(10, fleet(20));
    rig.drive(300, []);
    expect(alertsOf(rig)).toEqual([]);
    rig.drive(90, []);
    expect(alertsOf(rig)).toHaveLength(40);
  });
});

test('a feed with no times raises no alert for a stop or a step of the clock', () => {
  const rig = feed({ silence: silence('silence', { after: '15s' }) }, { in: { type: 'http' } });
  rig.drive(10, fleet(3));
  rig.restart(3600);
  rig.drive(90, fleet(3));
  rig.skew = 24 * HOUR;
  rig.tick();
  rig.drive(30, fleet(3));
  expect(rig.output.silence).toEqual([]);
});

test('a source that is cut off loses nothing to another that goes on', () => {
  const rig = feed({ windows: tens('fleet') }, { in: BROKER, other: HTTP });
  const other = () => rig.send(rig.backlog(1, ['station']), 'other');
  rig.drive(33, fleet(3), other);
  rig.down.add('in');
  rig.drive(600, [], other);
  expect(Object.keys(lastResults(rig.output.windows))).toContain(`station@${NOON + 600_000}`);
  rig.down.clear();
  rig.send(rig.backlog(600, fleet(3)));
  rig.drive(90, []);
  expect([rig.letters, lastResults(rig.output.windows)]).toEqual([[], countsOf(rig.sent, 10_000)]);
});

test('a vehicle whose clock is slow is not silent while a second source holds the watermark back', () => {
  const rig = feed({ silence: silence('silence', { after: '1m' }) }, { in: HTTP, other: HTTP });
  rig.send([{ vehicle: 'station', time: NOON }], 'other');
  rig.drive(1, fleet(3));
  rig.drive(280, fleet(3), () => rig.send([{ vehicle: 'slow', time: rig.now - 113_000 }]));
  expect(rig.output.silence.map(({ key }) => key)).toEqual(['station']);
});

test('a record behind what data has earned is still late', () => {
  const rig = feed({ windows: tens('fleet') });
  rig.drive(60, fleet(3));
  rig.send([{ vehicle: 'v0', time: NOON + 1000 }]);
  expect(rig.letters).toEqual(['late']);
});

describe('a file', () => {
  const rowsOf = (vehicles: string[]) =>
    Array.from({ length: 1200 }, (_, at) =>
      vehicles.map((vehicle) => ({ vehicle, time: NOON - 400 * 24 * HOUR + at * 3000 })),
    ).flat();
  function read(rows: Fix[]) {
    const rig = feed(operators(), { in: FILE });
    for (let from = 0; from < rows.length; from += 1000) {
      rig.send(rows.slice(from, from + 1000));
      rig.tick();
    }
    rig.tick('ended');
    return rig;
  }

  test.each([0, 3, 999, 1000, 2400])('loses nothing to a wrong date in row %d', (at) => {
    const rows = rowsOf(fleet(2));
    const rig = read(rows.toSpliced(at, 0, { vehicle: 'wrong', time: NOON - 160 * 24 * HOUR }));
    expect([rig.letters, alertsOf(rig)]).toEqual([[], []]);
    expect(lastResults(rig.output.windows)).toEqual(countsOf(rig.sent, 10_000));
  });

  test.each([1, 3])(
    'trails its newest row, even if an older one of that vehicle follows it, in a fleet of %d',
    (size) => {
      const rig = feed(operators(), { in: { ...FILE, lateness: '5s' } });
      const rows = fleet(size).map((vehicle) => ({ vehicle, time: NOON }));
      rig.send([...rows, { vehicle: 'v0', time: NOON + 3000 }, { vehicle: 'v0', time: NOON + 1000 }]);
      rig.tick();
      expect(rig.time().watermark).toBe(NOON + 3000 - 5001);
    },
  );

  test('loses nothing to one vehicle of three whose clock is 9 minutes fast throughout', () => {
    const rig = read(
      rowsOf(fleet(3)).map((row) => (row.vehicle === 'v1' ? { ...row, time: row.time + 9 * MINUTE } : row)),
    );
    expect([rig.letters, alertsOf(rig)]).toEqual([[], []]);
  });

  test('reports a vehicle that falls silent within its last, sparse rows', () => {
    const rows = Array.from({ length: 20 }, (_, at) => ({ vehicle: 'steady', time: NOON - HOUR + at * 10_000 }));
    const rig = read(rows.toSpliced(16, 0, { ...rows[15], vehicle: 'gone' }));
    expect(alertsOf(rig)).toEqual(['gone silent', 'gone vehicle-silent']);
  });
});

test('where epochs are cut changes neither the clock nor what it refuses', () => {
  const plan = planOf({
    sources: { in: HTTP },
    services: { keyed: { from: ['in'] } },
    sinks: { out: { from: ['keyed'], type: 'stdout' } },
  });
  const record = fc.record({
    sender: fc.nat(90),
    offset: fc.constantFrom(0, 0, -3000, -HOUR, 20_000, HOUR),
    cut: fc.nat(40),
  });
  const ticks = fc.array(fc.array(record, { maxLength: 300, size: 'max' }), { maxLength: 8 });
  fc.assert(
    fc.property(ticks, (drawn) => {
      const play = (cuts: boolean) => {
        const clock = new Clock();
        clock.follow(plan, topologyOf(plan));
        return drawn.map((records, at) => {
          const wall = NOON + at * 4000;
          const refused: string[] = [];
          let [batch, early] = [new Batch(), []];
          for (const [seq, { sender, offset, cut }] of records.entries()) {
            if (offset === HOUR) early.push({ row: batch.length, seq });
            batch.step(seq).push({ vehicle: sender }, wall + offset);
            if (seq < records.length - 1 && !(cuts && cut === 0)) continue;
            refused.push(...clock.observe({ [plan.ids.in]: sampleTimes(batch, plan.spec.sources.in, early) }));
            [batch, early] = [new Batch(), []];
          }
          return [refused, clock.advance({ wall, sources: {} })];
        });
      };
      expect(play(true)).toEqual(play(false));
    }),
    { seed: 13, numRuns: 25 },
  );
});
