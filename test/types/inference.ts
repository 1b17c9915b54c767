// Compiled by types.test.ts. Each @ts-expect-error fails the compile if its line is accepted.
import {
  aggregates,
  countWindow,
  dedupe,
  defineService,
  hoppingWindow,
  keyedScan,
  mapAsync,
  onChange,
  reorder,
  sessionWindow,
  silence,
  sustained,
  tumblingWindow,
  withPrevious,
} from 'contraflow';
import { filter, map } from 'rxjs';

interface Fix {
  vehicle: string;
  speed: number;
}

export default defineService({
  version: '2',
  key: (fix: Fix) => fix.vehicle,
  pipeline: (fixes$, { params }) =>
    fixes$.pipe(
      filter((fix) => fix.speed > Number(params.least)),
      mapAsync(async (fix) => ({ ...fix, road: 'A1' }), { concurrency: 4, timeout: '1s' }),
      keyedScan(
        'total',
        (total, fix) => ({ vehicle: fix.vehicle + fix.road, n: total.n + 1 }),
        () => ({ vehicle: '', n: 0 }),
      ),
      // @ts-expect-error the state has no speed
      filter((total) => total.speed > 0),
      map((total) => total.n.toFixed()),
    ),
  migrate: { total: (old: { count: number }, fromVersion) => ({ vehicle: fromVersion.trim(), n: old.count }) },
});

export const withParams = defineService({
  params: (given) => ({ limit: Number(given.limit ?? 50) }),
  key: (fix: Fix) => fix.vehicle,
  pipeline: (fixes$, { params }) =>
    fixes$.pipe(
      filter((fix) => fix.speed > params.limit),
      // @ts-expect-error a fix has no road
      mapAsync(async (fix) => fix.road),
    ),
});

export const windowed = defineService({
  key: (fix: Fix & { fuel?: number }) => fix.vehicle,
  pipeline: (fixes$) =>
    fixes$.pipe(
      reorder('order', { delay: '5s', clock: 'key' }),
      dedupe('once', { by: (fix) => fix.speed, within: '1m' }),
      tumblingWindow('minute', {
        size: '1m',
        aggregate: aggregates.combine({
          n: aggregates.count(),
          speed: aggregates.mean((fix) => fix.speed),
          fuel: aggregates.min((fix) => fix.fuel),
          last: aggregates.last(),
        }),
      }),
      // @ts-expect-error a window may have no fuel reading
      filter(({ value }) => value.fuel > 0),
      map(({ value }) => ({ vehicle: value.last.vehicle, total: value.n * value.speed })),
      hoppingWindow('hour', { size: '1h', hop: '1m', aggregate: aggregates.max((minute) => minute.total) }),
      sessionWindow('run', { gap: '5m', aggregate: aggregates.collect() }),
      countWindow('three', { size: 3, aggregate: aggregates.sum((run) => run.value[0].value) }),
      map((three) => three.value.toFixed()),
    ),
});

export const sequenced = defineService({
  key: (fix: Fix) => fix.vehicle,
  pipeline: (fixes$) =>
    fixes$.pipe(
      withPrevious('pair'),
      map(([previous, fix]) => ({ gain: fix.speed - previous.speed })),
      sustained('gaining', { enter: (step) => step.gain > 1, exit: (step) => step.gain < 0, for: '5s' }),
      onChange('phase', (event) => event.phase),
      silence('quiet', { after: '1m' }),
      // @ts-expect-error a step has no speed
      filter((event) => event.last.record.speed > 0),
      map((event) => event.last.record.gain.toFixed()),
    ),
});
