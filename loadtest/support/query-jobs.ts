/**
 * Jobs on the fixes of `peers/jobs.ts`, each as a query and as the module that a user would write for it. Each gives
 * a few results for 100 fixes, so that a figure is the cost of the job and not of a sink.
 */
import { VEHICLES } from '../peers/jobs.js';

export interface QueryJob {
  sql: string;
  /** By service, the body of its definition. The first reads `fixes`, and each other one the service before it. */
  modules: Record<string, string>;
  /** It reads the table `vans`. */
  hasTable?: true;
}

export const moduleOf = (body: string): string => `
  import { aggregates, defineService, hoppingWindow, intervalJoin, keyedScan, lookup, reorder, tumblingWindow } from 'contraflow';
  import { filter, map, mergeMap } from 'rxjs';
  export default defineService({ ${body} });`;

export const VANS_CSV = [
  'id,plate,top',
  ...Array.from({ length: VEHICLES }, (_, van) => `bus-${van},ABC-${van},${96 + (van % 3)}`),
].join('\n');

const speedsIn = (window: string): string => `
  SELECT route, window_start AS start, count(*) AS n, avg(speed) AS speed FROM ${window} GROUP BY route, window_start`;

const speedsBy = (operator: string, size: string): string => `
  key: (fix) => fix.route,
  pipeline: (fixes$) => fixes$.pipe(
    ${operator}('speed', {
      ${size},
      aggregate: aggregates.combine({ n: aggregates.count(), speed: aggregates.mean((fix) => fix.speed) }),
    }),
    map(({ key, start, value }) => ({ route: key, start, n: value.n, speed: value.speed })),
  )`;

export const queryJobs: Record<string, QueryJob> = {
  filter: {
    sql: 'SELECT vehicle, seq, speed FROM fixes WHERE speed > 98',
    modules: {
      job: `pipeline: (fixes$) => fixes$.pipe(
        filter((fix) => fix.speed > 98),
        map(({ vehicle, seq, speed }) => ({ vehicle, seq, speed })),
      )`,
    },
  },

  tumble: {
    sql: speedsIn("TUMBLE(fixes, time, INTERVAL '5 seconds')"),
    modules: { job: speedsBy('tumblingWindow', "size: '5s'") },
  },

  hop: {
    sql: speedsIn("HOP(fixes, time, INTERVAL '5 seconds', INTERVAL '20 seconds')"),
    modules: { job: speedsBy('hoppingWindow', "size: '20s', hop: '5s'") },
  },

  count: {
    sql: 'SELECT vehicle, count(*) AS n, max(seq) AS seq FROM fixes GROUP BY vehicle HAVING max(seq) % 50 = 49',
    modules: {
      job: `key: (fix) => fix.vehicle,
      pipeline: (fixes$) => fixes$.pipe(
        keyedScan('count', ({ n, seq }, fix) => ({ vehicle: fix.vehicle, n: n + 1, seq: Math.max(seq, fix.seq) }), () => ({ n: 0, seq: 0 })),
        filter(({ seq }) => seq % 50 === 49),
      )`,
    },
  },

  // OVER takes rows in order of event time, so the module must put them in order too.
  lag: {
    sql: `SELECT * FROM (
        SELECT vehicle, seq, speed - LAG(speed) OVER (PARTITION BY vehicle ORDER BY time) AS gain FROM fixes)
      WHERE gain > 80`,
    modules: {
      job: `key: (fix) => fix.vehicle,
      pipeline: (fixes$) => fixes$.pipe(
        reorder('order', { delay: 0 }),
        keyedScan('last', (last, { vehicle, seq, speed }) => ({ vehicle, seq, speed, gain: speed - last.speed }), () => ({})),
        filter(({ gain }) => gain > 80),
        map(({ vehicle, seq, gain }) => ({ vehicle, seq, gain })),
      )`,
    },
  },

  lookup: {
    sql: 'SELECT f.vehicle, f.seq, v.plate FROM fixes f JOIN vans v ON v.id = f.vehicle WHERE f.speed > v.top',
    modules: {
      job: `pipeline: (fixes$, { tables }) => fixes$.pipe(
        lookup(tables.vans, { key: (fix) => fix.vehicle }),
        filter(([fix, van]) => van !== undefined && fix.speed > van.top),
        map(([{ vehicle, seq }, { plate }]) => ({ vehicle, seq, plate })),
      )`,
    },
    hasTable: true,
  },

  join: {
    sql: `SELECT a.vehicle, a.seq, b.time - a.time AS ms
      FROM fixes a JOIN fixes b ON b.vehicle = a.vehicle AND b.time BETWEEN a.time AND a.time + INTERVAL '1 second'
      WHERE a.speed < 15 AND b.speed >= 85`,
    modules: {
      job: `key: (fix) => fix.vehicle,
      pipeline: (fixes$) => fixes$.pipe(
        filter(({ speed }) => speed < 15 || speed >= 85),
        intervalJoin('start', { left: (fix) => fix.speed < 15, right: (fix) => fix.speed >= 85, after: '1s' }),
        map(({ left, right }) => ({ vehicle: left.vehicle, seq: left.seq, ms: right.time - left.time })),
      )`,
    },
  },

  // The counts are kept by route and ranked together, which takes a module for each key.
  top: {
    sql: `SELECT * FROM (
        SELECT route, window_start AS start, n, ROW_NUMBER() OVER (PARTITION BY window_start ORDER BY n DESC, route) AS place
        FROM (SELECT route, window_start, count(*) AS n
              FROM TUMBLE(fixes, time, INTERVAL '5 seconds') GROUP BY route, window_start))
      WHERE place <= 3`,
    modules: {
      counts: `key: (fix) => fix.route,
      pipeline: (fixes$) => fixes$.pipe(tumblingWindow('count', { size: '5s', aggregate: aggregates.count() }))`,
      job: `key: () => 'all',
      pipeline: (counts$) => counts$.pipe(
        tumblingWindow('all', { size: '5s', aggregate: aggregates.collect() }),
        mergeMap(({ start, value }) => value
          .toSorted((a, b) => b.value - a.value || (a.key < b.key ? -1 : 1))
          .slice(0, 3)
          .map(({ key, value }, at) => ({ route: key, start, n: value, place: at + 1 }))),
      )`,
    },
  },
};
