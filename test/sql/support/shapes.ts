/** Queries whose clauses meet in one SELECT, or that leave columns out. Those that are drawn step by step do neither. */

import { type Dice, type DrawnInput, HOUR } from './drawn-input.js';
import { either, interval, sessions, windows } from './oracle.js';

const id = (...parts: string[]) => `concat(${parts.join(", '/', ")}) AS id`;

export function shapes({ pick }: Dice, { unit, zone }: DrawnInput) {
  const day = { size: 24 * HOUR, zone };
  const grid =
    unit === HOUR
      ? pick(day, { ...day, size: 48 * HOUR, hop: 24 * HOUR })
      : pick({ size: 4 * unit }, { size: 4 * unit, hop: 2 * unit });
  const [a, b] = ['a', 'b'].map((input) => windows(input, 'time', grid));
  const outer = (input: string, time = 'time', columns = '*') => windows(input, time, { size: 3 * unit }, columns);
  const near = `b.time BETWEEN a.time - ${interval(unit)} AND a.time + ${interval(unit)}`;
  const counts = (input: string) => `SELECT k, window_start, count(*) AS n FROM ${input} GROUP BY k, window_start`;
  const total = (input: string) =>
    `SELECT ${id('window_start')}, sum(n) AS n, count(*) AS m FROM ${input} GROUP BY window_start`;
  const top = `SELECT * FROM (SELECT k, window_start, n, row_number() OVER (PARTITION BY window_start ORDER BY n DESC, k) AS place
    FROM (${counts(a)})) WHERE place <= 2`;
  const steady = [
    `SELECT ${id('t.s', 't.s IS NULL', 'window_start')}, sum(a.x) AS x FROM ${a} a LEFT JOIN t ON t.id = a.k GROUP BY t.s, window_start`,
    `SELECT ${id('k', 'window_start')}, sum(n) AS n FROM ${a} a JOIN t ON t.id = a.k GROUP BY k, window_start`,
    `SELECT ${id('a.k', 'a.window_start')}, count(*) AS n, sum(b.x) AS x FROM ${a} a JOIN ${b} b
     ON a.k = b.k AND a.window_start = b.window_start GROUP BY a.k, a.window_start`,
    `SELECT ${id('k', 'window_start')}, count(*) AS n FROM ${a} a JOIN ${b} b USING (k, window_start) GROUP BY k, window_start`,
    `SELECT ${id('k', 'window_start')}, count(*) / sum(count(*)) OVER (PARTITION BY window_start) AS share,
       rank() OVER (PARTITION BY window_start ORDER BY max(x)) AS place FROM ${a} GROUP BY k, window_start`,
    `SELECT ${id('k', 'window_start')}, count(*) - lag(count(*)) OVER (PARTITION BY k ORDER BY window_start) AS change
     FROM ${a} GROUP BY k, window_start`,
    `SELECT DISTINCT ${id('k', 'f', 'window_start')}, k, f, window_start FROM ${a}`,
    `SELECT ${id('p.q', 'window_end')}, max(window_end - time) AS ms FROM ${a} WHERE time - window_start > 0 GROUP BY p.q, window_end`,
    `SELECT ${id('g % 2', 'window_start')}, g % 2 AS odd, window_start, count(*) AS n FROM ${a} GROUP BY 2, 3 HAVING n > 1`,
    `SELECT ${id('k', 'time')}, count(*) AS n FROM a GROUP BY k, time`,
    `SELECT ${id('time')}, max(x) AS x FROM (SELECT time, x FROM a UNION ALL SELECT time, n FROM b) GROUP BY time`,
    `WITH both_ AS (SELECT * FROM a UNION ALL SELECT * FROM b) ${total(outer('both_'))}`,
    `SELECT ${id('a.id', 'b.id', 't.id')}, t.x FROM a, b, t WHERE a.u = b.u AND ${near} AND t.g = b.g`,
    `SELECT ${id('a.id', 'b.id', 'c.id')} FROM a JOIN b ON a.k = b.k AND ${near}
     JOIN a c ON c.g = b.g AND c.time BETWEEN b.time AND b.time + ${interval(unit)}`,
    total(`(${counts(a)} UNION ALL ${counts(b)})`),
    `SELECT ${id('window_start', 'place')}, k, n FROM (${top})`,
    total(`(${top})`),
    total(
      `(SELECT a.window_start, c.n FROM ${a} a JOIN (${counts(b)}) c ON a.k = c.k AND a.window_start = c.window_start)`,
    ),
    `WITH j AS (SELECT b.time, c.n FROM b JOIN (${counts(a)}) c
       ON b.k = c.k AND b.time BETWEEN c.window_start AND c.window_start + ${interval(unit)}) ${total(outer('j'))}`,
    `WITH c AS (SELECT k, window_end, window_start, count(*) AS n FROM ${outer('a')} GROUP BY k, window_start, window_end)
     SELECT ${id('b.id', 'c.k')}, c.n FROM b JOIN c ON b.time >= c.window_start AND b.time < c.window_end`,
    `WITH c AS (${counts(a)}) SELECT ${id('c.k', 'c.window_start')}, c.n - d.n AS change
     FROM c JOIN c d ON c.k = d.k AND d.window_start = c.window_start - ${interval(grid.size)}`,
  ];
  const joined = '(SELECT a.time, a.k, t.s FROM a JOIN t ON t.id = a.k)';
  const label = either('t.s', 's');
  const hasty = [
    `SELECT a.id FROM a LEFT JOIN b ON a.k = b.k AND ${near} WHERE b.id IS NULL`,
    `SELECT ${id(label, `${label} IS NULL`, 'window_start')}, window_end, count(*) AS n
     FROM ${either(`SESSION(a, time, ${interval(unit)}) a JOIN t ON t.id = a.k`, sessions(joined, 'time', unit, ['s']))}
     GROUP BY ${label}, window_start, window_end`,
    `SELECT ${id('k', 'window_start')}, window_start - lag(window_end) OVER w AS pause,
       count(*) OVER (w RANGE ${interval(5 * unit)} PRECEDING) AS n
     FROM ${sessions('a', 'time', unit, ['k'])} GROUP BY k, window_start, window_end WINDOW w AS (PARTITION BY k ORDER BY window_start)`,
    `SELECT * FROM (SELECT id, row_number() OVER (PARTITION BY k ORDER BY time, id) AS place FROM a) WHERE place = 1`,
  ];
  return [
    ...steady.map((text) => ({ texts: [text] })),
    ...hasty.map((text) => ({ texts: [text], isHasty: true })),
    { texts: [counts(a), total('first')] },
    {
      texts: [
        counts(a),
        `SELECT ${id('k', 'window_start')}, lag(n) OVER (PARTITION BY k ORDER BY window_start) AS n FROM first`,
      ],
    },
  ];
}

/** Each has no key, so its first step keeps a subkey for every `u`. */
export function shapesWithManySubkeys({ unit }: DrawnInput): string[] {
  const counts = `SELECT u, window_start, count(*) AS n FROM ${windows('a', 'time', { size: 100 * unit })} GROUP BY u, window_start`;
  const perUnit = (input: string) =>
    `SELECT ${id('k', 'window_start')}, sum(x) AS x FROM ${windows(input, 'time', { size: unit })} GROUP BY k, window_start`;
  return [
    `SELECT ${id('window_start')}, count(*) AS users, max(n) AS most FROM (${counts}) GROUP BY window_start`,
    `WITH w AS (SELECT k, time, sum(x) OVER (PARTITION BY u ORDER BY time) AS x FROM a) ${perUnit('w')}`,
    `WITH w AS (SELECT a.k, a.time, b.x FROM a LEFT JOIN b
       ON a.u = b.u AND b.time BETWEEN a.time AND a.time + ${interval(40 * unit)}) ${perUnit('w')}`,
  ];
}
