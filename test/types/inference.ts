// Compiled by types.test.ts. Each @ts-expect-error fails the compile if its line is accepted.
import { defineService, keyedScan, mapAsync } from 'contraflow';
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
