import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { testWorkflow } from 'contraflow/testing';
import { expect, test } from 'vitest';
import { checkWorkflow } from '../../src/app/check-workflow.js';
import { readLines, start } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';

const MINUTE = 60_000;
/** Far enough back to be in the past, and on a whole minute. */
const T = Math.floor(Date.now() / MINUTE) * MINUTE - 5 * MINUTE;
const fix = (route: string, second: number, speed: unknown) => ({
  route,
  vehicle: route,
  ts: T + second * 1000,
  speed,
});
const busy = (columns: string, where = 'speed > 0', size = '1 minute') =>
  `SELECT route, ${columns} FROM TUMBLE(in, ts, INTERVAL '${size}') WHERE ${where} GROUP BY route, window_start`;
const workflowOf = (service: object) =>
  JSON.stringify({
    sources: { in: { type: 'http', time: 'ts', lateness: '0s', idleTimeout: '1h' } },
    services: { busy: service },
    sinks: { out: { from: 'busy', type: 'file', path: 'out.ndjson' } },
  });
const rowsOf = (folder: string, count: number) =>
  until(() => readLines(folder).length >= count && readLines(folder).sort((a, b) => a.route.localeCompare(b.route)));

test('an open window outlasts a new filter, a new column, a rescale, a restart and a rollback', async () => {
  const fast = (limit: number) => `count(*) AS n, count(*) FILTER (WHERE speed > ${limit}) AS fast`;
  const folder = scratch({ 'workflow.yaml': workflowOf({ sql: busy(fast(10)), replicas: 1 }) });
  const first = await start(folder);
  await first.send([fix('a', 1, 5), fix('a', 2, 15), fix('b', 3, 30), fix('b', 4, 0)]);
  await first.settled();

  const sql = busy(`${fast(20)}, max(speed) AS top`, 'speed > 6');
  const { effects } = await first.workflow.deploy('busy', { sql }, { dryRun: true });
  expect(effects).toEqual([
    'busy: swaps 1 replica',
    'busy: the state of 2 keys carries over',
    "busy: state 'TUMBLE 1m BY route': kept",
    "busy: state 'max(speed)': starts empty, so open windows and running totals have it only from now on",
  ]);
  await first.workflow.deploy('busy', { sql });
  await first.workflow.scale('busy', 2);
  await first.send([fix('a', 5, 5), fix('a', 6, 15), fix('b', 7, 25)]);
  await first.settled();
  await first.runtime.stop();

  const second = await start(folder);
  await second.send([fix('a', 61, 5), fix('a', 62, 7), fix('b', 63, 40)]);
  expect(await rowsOf(folder, 2)).toEqual([
    { route: 'a', n: 3, fast: 1, top: 15 },
    { route: 'b', n: 2, fast: 2, top: 25 },
  ]);
  await second.workflow.rollback('busy');
  await second.send([fix('a', 64, 5), fix('a', 125, 1), fix('b', 126, 1)]);
  await until(() => readLines(folder).length === 4);
  expect(readLines(folder).slice(2)).toContainEqual({ route: 'a', n: 2, fast: 0 });
});

test('another window or key is refused without a reset, and the dry run says so', async () => {
  const folder = scratch({ 'workflow.yaml': workflowOf({ sql: busy('count(*)') }) });
  const { workflow, send, settled, service } = await start(folder, { workers: 1 });
  await send([fix('a', 1, 5)]);
  await settled();
  const loss = `the new version of "busy" drops the state of 'TUMBLE 1m BY route'`;
  for (const sql of [busy('count(*)', 'true', '2 minutes'), busy('count(*)').replaceAll('route', 'vehicle')]) {
    const { warnings } = await workflow.deploy('busy', { sql }, { dryRun: true });
    expect(warnings).toContainEqual({ message: loss, hint: expect.stringContaining('--reset-state') });
    await expect(workflow.deploy('busy', { sql })).rejects.toThrow(loss);
  }
  await expect(workflow.deploy('busy', { sql: 'SELECT route\nFROM inn' })).rejects.toThrow(
    /services.busy.sql:2:6: no source, service or table is named "inn".*Did you mean "in"/s,
  );
  expect(service('busy').keys).toBe(1);
  await workflow.deploy('busy', { sql: busy('count(*)', 'true', '2 minutes') }, { resetState: true });
  await until(() => service('busy').keys === 0);
});

test('a query is inserted with no inputs given, keeps its functions, and reports a column that no record has', async () => {
  const folder = scratch({
    'workflow.yaml': workflowOf({ sql: 'SELECT route, kmh(speed) AS kmh FROM in', functions: 'functions.ts' }),
    'functions.ts': 'export const kmh = (speed: number) => speed * 3.6;',
    'moving.sql': '\ufeff-- Parked buses are of no interest.\r\nSELECT * FROM in WHERE speed > 0;\r\n',
  });
  const { workflow, send, settled, service } = await start(folder, { workers: 1 });
  await workflow.insert('moving', { file: join(folder, 'moving.sql') }, { before: ['busy'] });
  await workflow.deploy('busy', { sql: 'SELECT route, kmh(speed) + 1 AS kmh, Speed FROM in' });
  expect([service('moving').from, service('busy').from]).toEqual([['in'], ['moving as in']]);
  await send(Array.from({ length: 60 }, (_, at) => fix('a', at, (at % 2) * 10)));
  await settled();
  expect(readLines(folder)).toEqual(Array(30).fill({ route: 'a', kmh: 37, Speed: null }));
  expect(service('busy').warnings).toEqual(['No record has had "Speed", which the query reads. Did you mean "speed"?']);
  await send([{ ...fix('a', 61, 10), Speed: 1 }]);
  await until(() => service('busy').warnings === undefined);
  await expect(workflow.deploy('busy', { sql: 'SELECT khm(speed) FROM in' })).rejects.toThrow(
    /no function "khm".*"kmh"/s,
  );
});

test('a query that is broken while the runtime is stopped leaves the stored one running', async () => {
  const folder = scratch({ 'workflow.yaml': workflowOf({ sql: 'SELECT route FROM in' }) });
  await (await start(folder, { workers: 1 })).runtime.stop();
  writeFileSync(join(folder, 'workflow.yaml'), workflowOf({ sql: 'SELECT route, FROM in' }));
  const { send } = await start(folder, { workers: 1 });
  await send([fix('a', 1, 5)]);
  expect(await rowsOf(folder, 1)).toEqual([{ route: 'a' }]);
});

test('an alert keeps its episode through a new threshold, and a message with no reading does not end it', async () => {
  const params = { when: "cargoC > 8 AND door = 'closed'", for: '10s', until: 'cargoC <= 8', reorder: '2s' };
  const folder = scratch({ 'workflow.yaml': workflowOf({ from: 'in', use: 'alert', params }) });
  const { workflow, send, settled, service } = await start(folder, { workers: 1 });
  const reading = (second: number, cargoC?: unknown, door = 'closed') => ({
    vehicle: 'v',
    ts: T + second * 1000,
    cargoC,
    door,
  });
  await send([
    reading(0, 9, 'open'),
    reading(2, 9),
    reading(1, 9),
    reading(5),
    reading(6, 'n/a'),
    reading(11, 10),
    reading(14, 9),
  ]);
  await settled();
  await workflow.deploy('busy', undefined, { params: { until: 'cargoC <= 6' } });
  await send([reading(20, 7), reading(30, 6), reading(40, 5)]);
  await until(() => readLines(folder).length === 2);
  const common = { vehicle: 'v', start: T + 1000, door: 'closed' };
  expect(readLines(folder)).toEqual([
    { ...common, type: 'alert-start', time: T + 11_000, ts: T + 11_000, durationS: 10, cargoC: 10 },
    { ...common, type: 'alert-end', time: T + 30_000, ts: T + 30_000, durationS: 29, cargoC: 6, cause: 'exit' },
  ]);
  expect(service('busy')).toMatchObject({ skipped: { 'no reading': 1 }, deadLetters: { error: 1 } });
  await expect(workflow.deploy('busy', undefined, { params: { when: 'cargoC >' } })).rejects.toThrow(
    /"when", at column 9: the query ends too soon/,
  );
});

test.each([
  ['    sql: |\n      SELECT route\n      FROM in\n      ORDER BY route', /workflow.yaml:7:16: a stream has no end/],
  ['    sql: >- # folded\n      SELECT route,\n        now() FROM in', /workflow.yaml:6:9: now is not available/],
  [`    sql: 'SELECT ''é'', nope(1) FROM in'`, /workflow.yaml:4:25: there is no function "nope"/],
  ['    sql: SELECT 1 FROM in\n    from: [in, other]', /workflow.yaml:5:16: the query of "q" does not read "other"/],
  ['    sql: SELECT count(*) FROM in\n    params: { final: true }', /workflow.yaml:5:15: .*the source "in" has none/],
  ['    sql: SELECT * FROM r\n  r: { sql: SELECT * FROM q }', /the services form a cycle/],
  ['    from: in\n    use: alert\n    params: { when: a b c }', /workflow.yaml:6:15: .*"when", at column 5/],
])('a fault is shown at its place in the workflow file: %s', async (service, expected) => {
  const text = `sources: { in: { type: http }, other: { type: http } }\nservices:\n  q:\n${service}\n`;
  await expect(checkWorkflow(join(scratch({ 'workflow.yaml': text }), 'workflow.yaml'))).rejects.toThrow(expected);
});

test('a slip in a column is refused by the trial, and a cast that mends dead letters keeps the sum', async () => {
  const folder = scratch({ 'workflow.yaml': workflowOf({ sql: busy('sum(speed) AS total') }) });
  const { workflow, send, settled } = await start(folder, { workers: 1 });
  await send([1, 2, 3, 4].map((second) => fix('a', second, 10)));
  await settled();
  await expect(workflow.deploy('busy', { sql: busy('sum(speed) AS total', 'sped > 0') })).rejects.toThrow(
    /No record has had "sped".*Did you mean "speed"/,
  );
  const sql = busy('sum(speed::numeric) AS total, WINDOW_START', 'alarm IS NULL');
  const { warnings } = await workflow.deploy('busy', { sql });
  expect(warnings).toMatchObject([{ message: expect.stringContaining('No record has had "alarm"') }]);
  await send([fix('a', 5, '10'), fix('a', 61, 1)]);
  expect(await rowsOf(folder, 1)).toEqual([{ route: 'a', total: 50, window_start: T }]);
});

test('windows after trips count every trip, though each is reported long after its start', async () => {
  const start = Date.UTC(2026, 0, 1, 8);
  // Each van drives for 50 minutes from its own start, and then stands.
  const fixes = Array.from({ length: 1500 }, (_, step) =>
    [5, 20, 70].map((from, van) => {
      const driven = Math.min(Math.max(step - from * 6, 0), 300);
      const speed = driven > 0 && driven < 300 ? 11 : 0;
      return { vehicle: `v${van}`, time: start + step * 10_000, lat: 60 + driven / 1000, lon: 24, speed };
    }),
  ).flat();
  const hourly = "SELECT window_start, count(*) AS n FROM TUMBLE(trips, start, '30m') WHERE type = 'trip' GROUP BY 1";
  const driver = await testWorkflow(
    join(
      scratch({
        'workflow.yaml': JSON.stringify({
          sources: { in: { type: 'http', time: 'time' } },
          services: {
            trips: { from: 'in', use: 'trips' },
            half: { sql: hourly },
            day: { sql: "SELECT window_start, sum(n) AS n FROM TUMBLE(half, window_start, '2h') GROUP BY 1" },
          },
        }),
      }),
      'workflow.yaml',
    ),
  );
  for (let at = 0; at < fixes.length; at += 30) {
    await driver.send('in', fixes.slice(at, at + 30));
    await driver.advanceTo(fixes[at].time);
  }
  const latest = (node: string) => [...new Map(driver.output(node).map((row) => [row.window_start - start, row.n]))];
  expect(driver.deadLetters).toEqual([]);
  expect(latest('half')).toEqual([
    [0, 2],
    [60 * MINUTE, 1],
  ]);
  expect(latest('day')).toEqual([[0, 3]]);
});
