/** Services in plain RxJS as source text, with inputs and with results that are worked out by hand. */

export const service = (steps: string, settings = '') => `
import { defineService, keyedScan, named } from 'contraflow';
import { distinctUntilKeyChanged, EMPTY, groupBy, map, mergeMap, pairwise, scan, switchMap, take, timer } from 'rxjs';

export default defineService({
  ${settings}
  pipeline: (fixes$) => fixes$.pipe(${steps}),
});
`;

export const KEY = 'key: (fix) => fix.vehicle,';

export const doors = (step = '') =>
  service(
    `${step} distinctUntilKeyChanged('door'),
    switchMap((fix) => (fix.door === 'open' ? timer(600_000).pipe(map(() => fix)) : EMPTY))`,
    KEY,
  );
export const STATELESS_STEP = 'map(({ vehicle, time, door }) => ({ vehicle, time, door })),';

export const minute = (count: number) => Date.UTC(2024, 4, 6, 8, count);
const VANS = Array.from({ length: 12 }, (_, van) => van);

/** Van n opens its door at minute n, and shuts it after 4, 8, 12 or 16 minutes. Each reports once a minute. */
const openFor = (van: number) => 4 * (1 + (van % 4));
export const doorFixes = (from: number, to: number) =>
  Array.from({ length: to - from }, (_, at) => from + at).flatMap((now) =>
    VANS.map((van) => ({
      vehicle: `van-${van}`,
      time: minute(now),
      door: now >= van && now < van + openFor(van) ? 'open' : 'shut',
    })),
  );
export const DOOR_ALERTS = VANS.filter((van) => openFor(van) > 10).map((van) => ({
  vehicle: `van-${van}`,
  time: minute(van),
  door: 'open',
}));
export const byTime = (records: { time: number }[]) => records.toSorted((a, b) => a.time - b.time);

export const groups = service(`
  groupBy((fix) => fix.vehicle),
  mergeMap((van$) => van$.pipe(scan((n) => n + 1, 0), map((n) => ({ vehicle: van$.key, n }))))`);
export const fleet = (size: number) => Array.from({ length: size }, (_, at) => ({ vehicle: `van-${at}` }));
export const countsUpTo = (last: number, size: number) =>
  Array.from({ length: last }, (_, at) => fleet(size).map((van) => ({ ...van, n: at + 1 }))).flat();
