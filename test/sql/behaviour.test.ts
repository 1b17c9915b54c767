/** What the manual promises where DuckDB cannot be asked. */

import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { INPUTS, plan, runQuery, startQuery, TIMED } from './support/queries.js';

const COUNTS = "SELECT k, window_start, count(*) AS n FROM TUMBLE(a, time, INTERVAL '1s') GROUP BY k, window_start";
const input = 'a';

test.each([
  ['7 / 2', 3.5],
  ["greatest('9.5', '10.5', '-20') || least('a', '10', '')", '10.5'],
  ["greatest('2017-03-21T09:00:00-05:00', '2017-03-21T13:00:00Z')", '2017-03-21T09:00:00-05:00'],
  ["seen >= '2017-03-21T13:00:00Z' AND seen < '2017-03-21 14:01' AND seen = '2017-03-21 14:00'", true],
  ["seconds > '2017-03-21' AND s <> '2017-03-21'", true],
  ['coalesce(TRY_CAST(seen AS numeric), try_cast((s) AS integer))', 550],
  ["g = '550' AND g IN ('550') AND s = 550", true],
  ["'a-😀\\.' ~ '^a\\-.\\\\\\.$'", true],
  ['round(1.005, 2)', 1.01],
  ['(-2.5)::integer', -3],
  ["substring('hello', -1, 4)", 'he'],
  ["'Töölö'::varchar(3)", 'Töö'],
  ['1.256::numeric(5, 2)', 1.26],
  ['NULL::interval', null],
  ["INTERVAL '90' SECOND + INTERVAL '5m'", 390_000],
  ["'2026-03-04T10:00:00+02:00'::timestamp", Date.parse('2026-03-04T08:00Z')],
  ["TIMESTAMP '2026-07-01 12:00' AT TIME ZONE 'Europe/Helsinki'", Date.parse('2026-07-01T09:00Z')],
  ["date_trunc('hour', 1700000123)", 1_699_999_200_000],
  ['9007199254740993 = big', true],
  [`'{"a": [1]}'::json -> 'a' -> 0`, 1],
  ['3 BETWEEN SYMMETRIC 5 AND 1', true],
  ['round(bearing(0, 0, 0, 1))', 90],
  ['h3_parent(h3_cell(60.17, 24.94, 9), 5) = h3_cell(60.17, 24.94, 5)', true],
  [
    'distance(60.17, 24.94, (h3_centre(h3_cell(60.17, 24.94, 9))).lat, (h3_centre(h3_cell(60.17, 24.94, 9))).lon) < 200',
    true,
  ],
  ["'\ue0003'", '\ue0003'],
])('%s is %j', async (expression, y) => {
  const a = [{ time: 0, g: 550, s: '550', big: '9007199254740993', seen: '2017-03-21T09:00:00-05:00', seconds: 1.5e9 }];
  expect((await runQuery(`SELECT ${expression} AS y FROM a`, { a })).output).toEqual([{ y }]);
});

test('OVER gives its rows for windows that a silence closed, and again when they are revised', async () => {
  const { driver } = await startQuery(
    `SELECT n, sum(n) OVER (PARTITION BY k ORDER BY window_start) AS total FROM (${COUNTS})`,
  );
  await driver.send([{ time: 100 }, { time: 1100 }], { input });
  await driver.idleUntil(60_000);
  expect(driver.take()).toEqual([
    { n: 1, total: 1 },
    { n: 1, total: 2 },
  ]);
  await driver.send({ time: 200 }, { input });
  await driver.advanceTo(2000);
  await driver.end();
  expect(driver.take()).toEqual([
    { n: 2, total: 2, revised: true },
    { n: 1, total: 3, revised: true },
  ]);
});

test('a partition is forgotten after its ttl, and not while rows keep coming', async () => {
  const { driver } = await startQuery('SELECT lag(time) OVER (PARTITION BY k ORDER BY time) AS y FROM a', {
    ttl: '10s',
  });
  for (const time of [0, 8000, 16_000, 40_000]) {
    await driver.advanceTo(time - 1);
    await driver.send({ time }, { input });
    await driver.advanceTo(time);
  }
  expect(driver.take().map(({ y }) => y)).toEqual([null, 0, 8000, null]);
  await driver.advanceTo(60_000);
  expect(driver.keys).toBe(0);
});

test('a swap keeps open windows through a change of filters and columns', async () => {
  const text = (least: number, more = '') =>
    `SELECT k, count(*) FILTER (WHERE x > ${least}) AS n${more} FROM TUMBLE(a, time, INTERVAL '1s')
     WHERE x <> ${least} GROUP BY k, window_start HAVING count(*) > ${least}`;
  const { driver, swap } = await startQuery(text(0));
  await driver.send(
    [1, 5].map((x) => ({ time: x, k: 'k', x })),
    { input },
  );
  await swap(text(2, ', sum(x) AS total'));
  await driver.send(
    [1, 2, 7].map((x) => ({ time: x, k: 'k', x })),
    { input },
  );
  await driver.end();
  expect(driver.output).toEqual([{ k: 'k', n: 3, total: 8 }]);
});

test('a query is warned if it could not tell which result of another is revised', async () => {
  const warningsAfter = async (first: string) => {
    const inputs = { ...INPUTS, first: { kind: 'service' as const, output: (await plan(first)).output } };
    return (await plan('SELECT sum(n) FROM first GROUP BY window_start', { inputs })).warnings;
  };
  expect(await warningsAfter(COUNTS)).toEqual([]);
  expect(await warningsAfter(COUNTS.replace('k, ', ''))).toMatchObject([
    { hint: expect.stringContaining('groups by') },
  ]);
});

test("a union of two queries' results, taken whole, counts a revised one once", async () => {
  const { output } = await plan(COUNTS);
  const inputs = { a: TIMED, x: { kind: 'service' as const, output }, y: { kind: 'service' as const, output } };
  const both = '(SELECT * FROM x UNION ALL SELECT * FROM y)';
  const [summed, whole] = await Promise.all(
    [`SELECT sum(n) AS n FROM ${both} GROUP BY window_start`, `SELECT * FROM ${both}`].map((text) =>
      startQuery(text, { inputs }),
    ),
  );
  const row = { k: 'k', window_start: 0 };
  const rows = [
    { ...row, n: 1 },
    { ...row, n: 10 },
    { ...row, n: 20, revised: true },
  ];
  for (const { driver } of [summed, whole]) {
    await driver.send(rows[0], { input: 'x', time: 999 });
    await driver.send(rows.slice(1), { input: 'y', time: 999 });
    await driver.end();
  }
  expect(summed.driver.output).toEqual([{ n: 21 }]);
  expect(whole.driver.output).toEqual(rows);
});

test.each(['sql', 'sql-functions', 'nexmark'])('each query of docs/%s.md is planned with no warning', async (page) => {
  const text = readFileSync(new URL(`../../docs/${page}.md`, import.meta.url), 'utf8');
  const queries = [...text.matchAll(/```sql\n(.*?)```/gs)];
  expect(queries.length).toBeGreaterThan(0);
  const inputOf = (name: string) => (/^(vans|depots)$/.test(name) ? INPUTS.t : TIMED);
  for (const [, query] of queries) expect((await plan(query, { inputOf })).warnings).toEqual([]);
});
