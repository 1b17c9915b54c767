import { describe, expect, test } from 'vitest';
import { placeInQuery } from '../../src/runtime/modules/queries.js';
import { QueryError } from '../../src/sql/expression.js';
import { dice } from './support/drawn-input.js';
import { plan, runQuery, startQuery } from './support/queries.js';

const MINUTES = "TUMBLE(a, time, INTERVAL '1 minute')";
const SESSIONS = "SESSION(a, time, INTERVAL '1 minute')";

/** `▸` marks the place. Then come a part of the message, and a part of the advice. */
const REFUSALS: [query: string, message: string, advice?: string][] = [
  // What cannot run on a stream, or would keep state for ever.
  ['SELECT x FROM a\nORDER BY ▸x', 'cannot take ORDER BY', 'ROW_NUMBER()'],
  ['SELECT x FROM a LIMIT ▸3', 'cannot take LIMIT', 'ROW_NUMBER()'],
  ['SELECT x FROM a OFFSET ▸3', 'cannot take LIMIT', 'ROW_NUMBER()'],
  ['SELECT DISTINCT ▸x FROM a', 'for ever', 'window_start'],
  ['SELECT DISTINCT ON (▸k) x FROM a', 'DISTINCT ON', 'first('],
  ['SELECT k, ▸count(DISTINCT x) FROM a GROUP BY k', 'for ever', 'TUMBLE'],
  ['SELECT ▸median(x) FROM a', 'for ever', 'TUMBLE'],
  ["SELECT count(*) FROM a GROUP BY ▸date_trunc('hour', time)", 'ever new values', 'TUMBLE'],
  ['SELECT a.x FROM a\r\n  JOIN ▸b ON a.k = b.k', 'no bound in time', 'BETWEEN'],
  ['SELECT a.x FROM a JOIN ▸b ON a.k = b.k AND b.time > a.time', 'no bound in time', 'BETWEEN'],
  ['SELECT ▸lead(x) OVER (ORDER BY time) FROM a', 'rows that follow', 'LAG'],
  [
    'SELECT ▸sum(x) OVER (ORDER BY time ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING) FROM a',
    'rows that follow',
    'CURRENT ROW',
  ],
  ['SELECT ▸sum(x) OVER (PARTITION BY k) FROM a', 'ascending order of time', 'ORDER BY time'],
  ['SELECT ▸lag(x) OVER (ORDER BY x) FROM a', 'x is not the time', 'order of time'],
  ['SELECT ▸median(x) OVER (ORDER BY time) FROM a', 'for ever', 'Give it a frame'],
  ['SELECT ▸sum(n) FROM (SELECT k, count(*) AS n FROM a GROUP BY k)', 'many times', 'window'],
  ['SELECT x FROM a UNION SELECT ▸x FROM b', 'UNION would keep', 'UNION ALL'],
  ['SELECT x FROM a INTERSECT SELECT ▸x FROM b', 'INTERSECT would keep', 'join'],
  ['SELECT x FROM a EXCEPT ALL SELECT ▸x FROM b', 'EXCEPT would keep', 'join'],
  ['SELECT x FROM a WHERE ▸EXISTS (SELECT 1 FROM b)', 'subquery', 'JOIN'],
  ['SELECT x FROM a WHERE ▸k IN (SELECT id FROM t)', 'subquery', 'JOIN'],
  ['SELECT ▸now() FROM a', 'now is not available', "record's own time"],
  ['SELECT ▸CURRENT_TIMESTAMP FROM a', 'not available', "record's own time"],
  ['SELECT ▸random() FROM a', 'not available', 'replay'],
  ['WITH RECURSIVE ▸w AS (SELECT x FROM a) SELECT x FROM w', 'recursive', 'module'],
  ['SELECT id FROM ▸t', 'is a table', 'JOIN the table'],
  ['SELECT a.x FROM t LEFT JOIN ▸a ON a.k = t.id', 'has no match', 'Start with a source'],
  // Windows.
  [`SELECT count(*) FROM ${MINUTES} GROUP BY ▸k`, 'across windows', 'window_start'],
  [`SELECT ▸x FROM ${MINUTES} GROUP BY window_start`, 'no one value', 'last(x)'],
  [`SELECT ▸window_start FROM ${SESSIONS}`, 'no bounds', 'Group by window_start'],
  [
    `SELECT ▸lag(k) OVER (ORDER BY window_start) FROM (SELECT k, window_start FROM ${SESSIONS} GROUP BY k, window_start)`,
    'only when it ends',
    'window_end',
  ],
  ["SELECT x FROM TUMBLE(a, ▸ts, INTERVAL '1 minute')", 'ts is not the time', 'which is time'],
  ['SELECT x FROM TUMBLE(a, time, ▸60)', 'needs a unit', 'INTERVAL'],
  ["SELECT x FROM TUMBLE(a, time, ▸INTERVAL '1 month')", 'not an interval', 'count in days'],
  ["SELECT x FROM TUMBLE(a, time, ▸INTERVAL '0 seconds')", 'must be positive'],
  ["SELECT x FROM TUMBLE(a, time, ▸INTERVAL '9999999 days')", 'longer than'],
  ["SELECT x FROM TUMBLE(a, time, INTERVAL '1 day', ▸'Europe/Espoo')", 'not a time zone'],
  ["SELECT x FROM TUMBLE(a, time, INTERVAL '1 day', ▸'')", 'not a time zone'],
  ["SELECT x FROM SESSION(a, time, INTERVAL '1 hour', ▸'UTC')", 'every time zone', 'Leave it out'],
  ["SELECT x FROM HOP(a, time, ▸INTERVAL '5m', INTERVAL '1m')", 'slide is longer', 'slide first'],
  ['SELECT x FROM ▸HOP(a, time)', 'HOP takes 4', 'Write HOP('],
  ['SELECT count(*) FROM a GROUP BY ▸TUMBLINGWINDOW(ss, 10)', 'not available', 'FROM TUMBLE'],
  // Names and syntax. A column counts in UTF-16, as editors do.
  ['SELECT \'Töölö 😀\' AS "pysäkki", ▸sqr(x) FROM a', 'no function "sqr"', 'sqrt'],
  ['-- ääkköset\nSELECT x /* 😀 */ FROM ▸A', 'named "A"', '"a"'],
  ['SELECT x FROM ▸constructor', 'named "constructor"'],
  ['SELECT ▸constructor(x) FROM a', 'no function "constructor"', 'functions'],
  ['SELECT ▸__proto__(x) OVER (ORDER BY time) FROM a', 'cannot be used with OVER'],
  ['SELECT ▸sped FROM (SELECT x AS speed FROM a)', 'no column "sped"', 'speed'],
  ['SELECT x * 2 AS twice FROM a WHERE ▸twice > 1', 'cannot see the column', 'Repeat'],
  ['SELECT x FROM a WHERE ▸count(*) > 1', 'cannot stand in WHERE', 'HAVING'],
  ['SELECT x AS y, ▸n AS y FROM a', 'two columns', 'AS'],
  ['SELECT x, ▸FROM a', 'syntax error', 'comma'],
  ['SELECT x, ▸Order FROM a', 'syntax error', 'double quotes'],
  ["SELECT x FROM a WHERE s = ▸'open", 'unterminated'],
  ['SELECT x FROM a WHERE s = ▸‘open’', 'syntax error', 'curly'],
  ['SELECT x FROM a WHERE▸', 'ends too soon'],
  ['SELECT x FROM a WHERE x ▸== 1', 'no operator', 'Write ='],
  ['SELECT x FROM a; ▸SELECT x FROM b', 'one query', 'UNION ALL'],
  ['▸DELETE FROM a', 'must be a SELECT', 'workflow file'],
  ['SELECT ▸1e999 FROM a', 'out of range'],
  ["SELECT ▸INTERVAL '999999999999999999999 days' FROM a", 'not an interval'],
  ['SELECT ▸round(x, 1, 2) FROM a', 'takes 1 to 2'],
  ["SELECT s ▸~ '(' FROM a", 'regular expression'],
  ["SELECT ▸date_trunc('fortnight', time) FROM a", 'is not one of'],
  ['SELECT x▸::money FROM a', 'no type', 'numeric'],
  [`SELECT ▸percentile_cont(95) WITHIN GROUP (ORDER BY x) FROM ${MINUTES} GROUP BY window_start`, 'from 0 to 1'],
  ['SELECT x FROM ▸a r(x)', 'more columns', 'AS'],
  // What PostgreSQL's grammar takes, and would otherwise pass without effect.
  ['SELECT x INTO ▸c FROM a', 'INTO', 'sink'],
  ['SELECT x INTO ▸c FROM a UNION ALL SELECT x FROM b', 'INTO', 'sink'],
  ['SELECT ▸x FROM a FOR UPDATE', 'lock', 'Leave it out'],
  ['WITH w AS (SELECT x FROM a), ▸w AS (SELECT x FROM b) SELECT x FROM w', 'two queries', 'own name'],
  ['SELECT x FROM a WINDOW w AS (), w AS ▸(ORDER BY time)', 'one name', 'own name'],
  ['SELECT lag(x) OVER (w PARTITION BY ▸k) FROM a WINDOW w AS (ORDER BY time)', 'only be added to', 'whole clause'],
  ['SELECT sum(x) OVER ▸(w) FROM a WINDOW w AS (ORDER BY time ROWS 2 PRECEDING)', 'only be added to', 'only its name'],
  ['SELECT lag(x) OVER (ORDER BY ▸time USING >) FROM a', 'USING', 'DESC'],
  ['SELECT ▸row_number() FILTER (WHERE f) OVER (ORDER BY time) FROM a', 'not an aggregate', 'Leave'],
  ['SELECT ▸lag(DISTINCT x) OVER (ORDER BY time) FROM a', 'not an aggregate', 'Leave'],
  ['SELECT sum(x) OVER ▸(ORDER BY time GROUPS 1 PRECEDING) FROM a', 'GROUPS', 'ROWS or RANGE'],
  ['SELECT sum() WITHIN GROUP (ORDER BY ▸x) FROM a', 'cannot be ordered', 'percentile'],
  ['SELECT arg_max(x, n ORDER BY ▸g) FROM a', 'cannot be ordered', 'percentile'],
  [`SELECT x FROM ▸${MINUTES} WITH ORDINALITY`, 'ORDINALITY', 'ROW_NUMBER'],
  ["SELECT x FROM ▸TUMBLE(DISTINCT a, time, INTERVAL '1m')", 'DISTINCT', 'Leave it out'],
  ['SELECT x FROM ▸a TABLESAMPLE SYSTEM (10)', 'FROM takes'],
  ["SELECT count(*) FROM a GROUP BY ▸'k'", 'would do nothing', 'no single quotes'],
  ['SELECT k FROM a GROUP BY ▸ROLLUP (k)', 'ROLLUP', 'UNION ALL'],
  ['SELECT ▸s.upper(k) FROM a', 'no dot', 'upper('],
  ['SELECT ▸concat(VARIADIC l) FROM a', 'VARIADIC', 'each argument'],
  ['SELECT ▸OPERATOR(<) x FROM a', 'each side'],
  ["SELECT s LIKE 'a' ESCAPE ▸'!!' FROM a", 'one character'],
  ["SELECT ▸INTERVAL '1:30' MINUTE TO SECOND FROM a", 'cannot be written', '1 hour 30 minutes'],
  ['SELECT n▸::interval minute FROM a', 'cannot be written', 'n * INTERVAL'],
  ['SELECT time▸::timestamp(0) FROM a', 'no precision', 'date_trunc'],
  ["SELECT ▸json_build_object('a') FROM a", 'after each name'],
  ["SELECT ▸regexp_like(s, 'a', k) FROM a", 'flags must be a constant'],
  ['SELECT ▸s COLLATE "fi_FI" FROM a', 'kind of expression', 'TypeScript'],
  ['SELECT ▸$1 FROM a', 'kind of expression'],
];

const refusalOf = (text: string, setting = {}) =>
  startQuery(text, setting).then(
    () => undefined,
    (error) => error,
  );

test.each(REFUSALS)('refuses %j', async (marked, message, advice) => {
  const text = marked.replace('▸', '');
  const error = await refusalOf(text);
  expect(error).toBeInstanceOf(QueryError);
  const lines = marked.split('\n');
  const line = lines.findIndex((each) => each.includes('▸'));
  expect({ ...placeInQuery({ text }, 'q', error.at), message: error.message, hint: error.hint }).toMatchObject({
    line: line + 1,
    column: lines[line].indexOf('▸') + 1,
    message: expect.stringContaining(message),
    ...(advice && { hint: expect.stringContaining(advice) }),
  });
});

const repeat = (count: number, part: (at: number) => string, glue = '') =>
  Array.from({ length: count }, (_, at) => part(at)).join(glue);
const stacked = (count: number, select: (before: string) => string) =>
  `WITH w0 AS (SELECT x, k, g, time FROM a), ${repeat(count, (at) => `w${at + 1} AS (${select(`w${at}`)})`, ', ')} SELECT x FROM w${count}`;

test.each([
  ['brackets', `SELECT ${'('.repeat(20_000)}x${')'.repeat(20_000)} FROM a`],
  ['a sum', `SELECT x${'+x'.repeat(40_000)} FROM a`],
  ['NOT', `SELECT ${'NOT '.repeat(9000)}f FROM a`],
  ['casts', `SELECT x${'::text'.repeat(9000)} FROM a`],
  ['items of lists', `SELECT l${'[1]'.repeat(9000)} FROM a`],
  ['fields', `SELECT p${'.q'.repeat(9000)} FROM a`],
  ['CASE', `SELECT ${'CASE WHEN f THEN '.repeat(3000)}x${' END'.repeat(3000)} FROM a`],
  ['BETWEEN', `SELECT ${'('.repeat(60)}f${' BETWEEN f AND f)'.repeat(60)} FROM a`],
  ['subqueries', `${'SELECT x FROM ('.repeat(400)}SELECT x FROM a${')'.repeat(400)}`],
  ['unions', repeat(3000, () => 'SELECT x, n FROM a', ' UNION ALL ')],
  ['inputs', `SELECT 1 FROM a, ${repeat(9000, (at) => `t t${at}`, ', ')}`],
  ['steps that double', stacked(40, (before) => `SELECT x FROM ${before} UNION ALL SELECT x FROM ${before}`)],
  ['columns that double', stacked(40, (before) => `SELECT x + x AS x FROM ${before}`)],
  ['columns that deepen', stacked(100, (before) => `SELECT x${'+1'.repeat(300)} AS x FROM ${before}`)],
  ['reserved names', `SELECT ${'end, '.repeat(300)}x FROM a`],
])('refuses a query that is too deep in %s, and plans the next', async (_, text) => {
  expect(await refusalOf(text)).toBeInstanceOf(QueryError);
  expect((await plan('SELECT x FROM a')).inputs).toEqual(['a']);
});

test.each([
  ['a long list', `SELECT x FROM a WHERE x IN (${repeat(15_000, String, ',')})`],
  [
    'many conditions',
    `SELECT x FROM a WHERE ${repeat(1500, (at) => `COALESCE(x, 0) BETWEEN ${at} AND ${at}`, ' OR ')}`,
  ],
  ['a long sum', `SELECT x${' + 0'.repeat(450)} AS x FROM a`],
  ['nested calls', `SELECT ${'abs('.repeat(450)}x${')'.repeat(450)} AS x FROM a`],
  [
    'many joins',
    stacked(
      25,
      (w) => `SELECT l.x, l.k, l.g, l.time FROM ${w} l JOIN a r ON l.k = r.k AND l.g = r.g AND l.time = r.time`,
    ),
  ],
])('runs %s', async (_, text) => {
  const { output } = await runQuery(text, { a: [{ time: 5, x: 7, k: 'k', g: 1 }] });
  expect(output).toEqual([{ x: 7 }]);
});

describe.each([
  ...[
    '__proto__',
    'constructor',
    'toString',
    'length',
    'Time',
    'VALUE',
    'Position',
    'End',
    'Zone',
    'Year',
    'pysäkki',
    '速度',
  ],
  `${'long'.repeat(17)}_1`,
  ...['"a,b"', '"a.b"', '"From"', '"a ""b"""', '"$keys"', '"$id"', '"row"', '"left"'],
])('the name %s', (written) => {
  const name = written.replace(/^"|"$/g, '').replaceAll('""', '"');
  const named = (value: unknown) => Object.fromEntries([[name, value]]);
  const [near, bounds] = [`${name.slice(0, -1)}2`, `TUMBLE(${written}, time, INTERVAL '1m')`];
  const records = [3, 3, undefined].map((value, time) => ({ time, [near]: 9, ...(value && named(value)) }));

  test.each([
    [`SELECT ${written} FROM ${written} WHERE ${written} > 1`, [3, 3]],
    [`SELECT sum(${written}) AS ${written} FROM ${bounds} GROUP BY window_start`, [6]],
    [`SELECT ${written} FROM ${bounds} GROUP BY window_start, ${written} HAVING count(*) = 1`, [null]],
    [
      `SELECT lag(${written}) OVER (PARTITION BY ${written} ORDER BY time) AS ${written} FROM ${written}`,
      [null, 3, null],
    ],
    [`SELECT r.${written} FROM ${written} l JOIN ${written} r USING (${written}, time)`, [3, 3]],
    [
      `WITH w AS (SELECT max(${written}) AS ${written} FROM ${bounds} GROUP BY window_end) SELECT * FROM w UNION ALL SELECT * FROM w`,
      [3, 3],
    ],
  ])('is an input and a column in %s', async (text, values) => {
    const inputs = named({ kind: 'source', time: ['time'] });
    const { output, deadLetters } = await runQuery(text, named(records) as never, { inputs } as never);
    expect(deadLetters).toEqual([]);
    expect(output.map((row) => JSON.stringify(row)).sort()).toEqual(
      values.map((value) => JSON.stringify(named(value))).sort(),
    );
  });
});

test('a query with words changed at random is planned, or refused at a place in it', { timeout: 600_000 }, async () => {
  const texts = REFUSALS.map(([marked]) => marked.replace('▸', '')).concat(
    `SELECT k, window_end, sum(x) FILTER (WHERE f) AS s, percentile_disc(0.5) WITHIN GROUP (ORDER BY x) FROM HOP(a, time, INTERVAL '1m', INTERVAL '2m', 'UTC') GROUP BY k, window_end HAVING count(*) > 1`,
    `SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY window_start ORDER BY x DESC) AS n FROM ${MINUTES}) WHERE n <= 3`,
    "SELECT a.*, t.x, zone_at(t, x, n) FROM a LEFT JOIN t ON t.id = a.k FULL JOIN b ON b.time BETWEEN a.time AND a.time + INTERVAL '1' MINUTE",
    "SELECT extract(hour FROM time AT TIME ZONE 'UTC'), lag(p.q, 2, 0) OVER w, l[1] FROM a WINDOW w AS (PARTITION BY k ORDER BY time)",
  );
  const wordsOf = (text: string) => text.match(/'[^']*'|\w+|::|\S/g);
  const all = [...new Set(texts.flatMap(wordsOf)), 'NULL', '-', '0', '1e308', "''", 'window_start', '()', 'true'];
  const faults = new Map<string, string>();
  for (let seed = 0; seed < Number(process.env.SEEDS ?? 12) * 30; seed++) {
    const { pick, int, chance } = dice(seed);
    const words = wordsOf(pick(...(chance(0.5) ? texts : texts.slice(-4))));
    const others = wordsOf(pick(...texts));
    const start = int(0, others.length);
    words.splice(
      int(1, words.length),
      int(0, 2),
      ...pick([], [pick(...all)], [pick(...all)], others.slice(start, start + 4)),
    );
    const text = words.join(' ');
    const error = await refusalOf(text, { final: chance(0.3) });
    if (
      error &&
      !(
        error instanceof QueryError &&
        error.at <= text.length &&
        !/undefined|\ue000|not a function/.test(error.message)
      )
    )
      faults.set(String(error), text);
  }
  expect([...faults]).toEqual([]);
});

describe('a value of the wrong type fails only its record', () => {
  const record = (time: number, x: unknown) => ({ id: `r${time}`, time, k: 'k1', x });
  const good = [record(1000, 1), record(2000, 2), record(4000, 4), record(61_000, 8)];
  const tables = { t: [{ id: 'k1', x: 2 }] };
  const grouped = (column: string, from = MINUTES) => `SELECT ${column} AS y FROM ${from} GROUP BY k, window_start`;
  const near = "b.time BETWEEN a.time - INTERVAL '5s' AND a.time + INTERVAL '5s'";

  test.each([
    'SELECT id FROM a WHERE x > 1',
    'SELECT x * 2 AS y FROM a',
    ...['sum(x)', 'avg(x)', 'stddev(x)', 'median(x)', 'sum(DISTINCT x)'].map((each) => grouped(each)),
    ...['count(*) FILTER (WHERE x > 1)', 'first(id ORDER BY -x)', 'array_agg(x + 1)'].map((each) => grouped(each)),
    grouped('sum(x)', SESSIONS),
    grouped('sum(x)', "HOP(a, time, INTERVAL '1m', INTERVAL '3m')"),
    `SELECT x % 2 AS y, count(*) FROM ${MINUTES} GROUP BY x % 2, window_start`,
    'SELECT k, sum(x), count(*) FROM a GROUP BY k',
    'SELECT x % 2 AS y, count(*) FROM a GROUP BY x % 2',
    'SELECT id, lag(x + 1) OVER w, sum(x) OVER (w ROWS 1 PRECEDING) FROM a WINDOW w AS (PARTITION BY k ORDER BY time)',
    'SELECT id, row_number() OVER (PARTITION BY x % 2 ORDER BY time) FROM a',
    'SELECT id, x - lag(x) OVER (ORDER BY time) AS y FROM a',
    `SELECT id, rank() OVER (PARTITION BY window_start ORDER BY -x), sum(x) OVER (PARTITION BY window_start) FROM ${MINUTES}`,
    'SELECT a.id FROM a LEFT JOIN t ON t.id = a.k AND t.x < a.x',
    `SELECT a.id FROM a JOIN b ON a.x + 1 = b.x AND ${near}`,
    `SELECT a.id FROM a JOIN b ON a.k = b.k AND a.x < b.x AND ${near}`,
    `SELECT a.id FROM a LEFT JOIN b ON a.x + 1 = b.x AND ${near}`,
    `SELECT a.x + b.x AS y FROM a JOIN b ON a.k = b.k AND ${near}`,
    'SELECT x + 1 AS y FROM a UNION ALL SELECT x FROM b',
  ])('in %s', async (text) => {
    const b = [record(2500, 3)];
    const clean = await runQuery(text, { a: good, b }, { tables });
    expect(clean.output.length).toBeGreaterThan(0);
    for (const [place, bad] of [
      [0, 'fast'],
      [2, 'fast'],
      [0, { kmh: 3 }],
      [3, [1]],
      [0, true],
    ] as const) {
      const { output, deadLetters } = await runQuery(
        text,
        { a: good.toSpliced(place, 0, record(1500, bad)), b },
        { tables },
      );
      expect(output, JSON.stringify([place, bad])).toEqual(clean.output);
      expect(
        deadLetters.map(({ error }) => error),
        JSON.stringify([place, bad]),
      ).toEqual([expect.stringMatching(/x.* is not /)]);
    }
  });

  test('min and max take text, so text that comes first only gives way to a number', async () => {
    const a = [record(500, 'slow'), ...good.toSpliced(2, 0, record(2500, 'fast'))];
    const { output, deadLetters } = await runQuery(grouped('max(x)'), { a });
    expect(output).toEqual([{ y: 4 }, { y: 8 }]);
    expect(deadLetters.map(({ record }) => record)).toEqual([record(2500, 'fast')]);
  });

  test('where either of two records may be at fault, their pair fails, and they still meet others', async () => {
    const text = `SELECT a.id, b.id AS other FROM a LEFT JOIN b ON a.x < b.x AND ${near}`;
    const { output, deadLetters } = await runQuery(text, { a: [record(1, 1), record(2, 'fast')], b: [record(3, 3)] });
    expect(output).toEqual([
      { id: 'r1', other: 'r3' },
      { id: 'r2', other: null },
    ]);
    expect(deadLetters.map(({ record }) => record)).toEqual([{ left: record(2, 'fast'), right: record(3, 3) }]);
  });
});
