/** The queries of docs/nexmark.md. */

import { expect, test } from 'vitest';
import { drawAuctions, TYPES } from './support/auctions.js';
import { difference, either, interval, openOracle, ours, sessions, windows } from './support/oracle.js';
import { plan, startQuery, TIMED } from './support/queries.js';

const events = drawAuctions(1, 2500);
const side = Array.from({ length: 8 }, (_, id) => ({ id, value: `value ${id}` }));
const oracle = await openOracle();
for (const [name, types] of Object.entries(TYPES))
  await oracle.load(
    name,
    types,
    events.flatMap(({ input, record }) => (input === name ? record : [])),
  );
await oracle.load('side', { id: 'BIGINT', value: 'VARCHAR' }, side);
await oracle.run("CREATE MACRO count_char(text, letter) AS length(text) - length(replace(text, letter, ''))");

const setting = {
  inputs: { person: TIMED, auction: TIMED, bid: TIMED, side: { kind: 'table' as const, key: 'id' } },
  tables: { side },
  functions: { count_char: (text: string, letter: string) => text.split(letter).length - 1 },
};

const tens = (input: string) => windows(input, 'time', { size: 10_000 });
const days = windows('bid', 'time', { size: 86_400_000 });
const formatted = (time: string, pattern: string, strftime: string) =>
  either(`to_char(${time}, '${pattern}')`, `strftime(ts(${time}), '${strftime}')`);
const day = `${formatted('window_start', 'YYYY-MM-DD', '%Y-%m-%d')} AS day`;
const hour = either('extract(hour FROM time)', 'hour(ts(time))');
const channelId = either(
  "(regexp_match(url, '[&?]channel_id=([^&]*)'))[1]",
  "nullif(regexp_extract(url, '[&?]channel_id=([^&]*)', 1), '')",
);
const byPrice = (counted: string, name: string) =>
  ['true', 'price < 10000', 'price >= 10000 AND price < 1000000', 'price >= 1000000']
    .map((test, at) => `count(${counted}) FILTER (WHERE ${test}) AS ${name}${at}`)
    .join(', ');
const statistics = `${byPrice('*', 'bids')}, ${byPrice('DISTINCT bidder', 'bidders')}, ${byPrice('DISTINCT auction', 'auctions')}`;

const STREAMING = {
  q0: 'SELECT auction, bidder, price, time FROM bid',
  q1: 'SELECT auction, bidder, 0.908 * price::double precision AS price, time FROM bid',
  q2: 'SELECT auction, price FROM bid WHERE mod(auction, 123) = 0',
  q5: `WITH counts AS (
         SELECT auction, window_start, count(*) AS num FROM ${windows('bid', 'time', { size: 10_000, hop: 2000 })}
         GROUP BY auction, window_start)
       SELECT c.auction, c.num, c.window_start FROM counts c
       JOIN (SELECT window_start, max(num) AS most FROM counts GROUP BY window_start) m
         ON c.window_start = m.window_start AND c.num >= m.most`,
  q7: `SELECT b.auction, b.price, b.bidder, b.time FROM bid b
       JOIN (SELECT max(price) AS most, window_end FROM ${tens('bid')} GROUP BY window_end) m
         ON b.price = m.most AND b.time BETWEEN m.window_end - ${interval(10_000)} AND m.window_end`,
  q8: `SELECT p.id, p.name, p.window_start
       FROM (SELECT id, name, window_start FROM ${tens('person')} GROUP BY id, name, window_start) p
       JOIN (SELECT seller, window_start FROM ${tens('auction')} GROUP BY seller, window_start) a
         ON p.id = a.seller AND p.window_start = a.window_start`,
  q10: `SELECT auction, bidder, price, time, ${formatted('time', 'YYYY-MM-DD', '%Y-%m-%d')} AS day,
          ${formatted('time', 'HH24:MI', '%H:%M')} AS minute FROM bid`,
  q11: `SELECT bidder, count(*) AS bids, window_start, window_end FROM ${sessions('bid', 'time', 10_000, ['bidder'])}
        GROUP BY bidder, window_start, window_end`,
  q13: 'SELECT b.auction, b.bidder, b.time, s.value FROM bid b JOIN side s ON mod(b.auction, 10) = s.id',
  q14: `SELECT auction, bidder, time, count_char(url, 'a') AS letters,
          CASE WHEN ${hour} BETWEEN 8 AND 18 THEN 'day' WHEN ${hour} <= 6 OR ${hour} >= 20 THEN 'night' ELSE 'other' END AS part
        FROM bid WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000`,
  q18: `SELECT auction, bidder, last(price ORDER BY time) AS price, max(time) AS time FROM bid GROUP BY auction, bidder`,
  q21: `SELECT auction, time, CASE lower(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2'
          WHEN 'baidu' THEN '3' ELSE ${channelId} END AS channel_id
        FROM bid WHERE ${channelId} IS NOT NULL OR lower(channel) IN ('apple', 'google', 'facebook', 'baidu')`,
  q22: `SELECT auction, time, split_part(url, '/', 4) AS dir1, split_part(url, '/', 5) AS dir2,
          split_part(url, '/', 6) AS dir3 FROM bid`,
  q15: `SELECT ${day}, ${statistics} FROM ${days} GROUP BY window_start`,
  q16: `SELECT channel, ${day}, max(${formatted('time', 'HH24:MI', '%H:%M')}) AS minute, ${statistics}
        FROM ${days} GROUP BY channel, window_start`,
  q17: `SELECT auction, ${day}, ${byPrice('*', 'bids')}, min(price) AS least, max(price) AS most, avg(price) AS mean,
          sum(price) AS total FROM ${days} GROUP BY auction, window_start`,
};

const duringAuction = 'auction a JOIN bid b ON a.id = b.auction AND b.time BETWEEN a.time AND a.expires';
const localItems = (
  bound = '',
) => `SELECT p.name, p.city, p.state, a.id FROM auction a JOIN person p ON a.seller = p.id ${bound}
  WHERE a.category = 10 AND p.state IN ('OR', 'ID', 'CA')`;
const expandedBids = (bound = '') => `SELECT b.auction, b.bidder, b.price, b.time, a.item, a.seller
  FROM bid b JOIN auction a ON b.auction = a.id ${bound} WHERE a.category = 10`;

/** Each would keep state for ever on a stream. */
const OF_FILES = {
  q3: localItems(),
  q4: `SELECT category, avg(price) AS price FROM (
         SELECT a.category, max(b.price) AS price FROM ${duringAuction} GROUP BY a.id, a.category) GROUP BY category`,
  q6: `SELECT seller, id, avg(price) OVER (PARTITION BY seller ORDER BY expires, id ROWS 9 PRECEDING) AS price FROM (
         SELECT a.id, a.seller, a.expires, max(b.price) AS price FROM ${duringAuction} GROUP BY a.id, a.seller, a.expires)`,
  q9: `SELECT id, bidder, price FROM (
         SELECT a.id, b.bidder, b.price, row_number() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.time) AS place
         FROM ${duringAuction}) WHERE place <= 1`,
  q19: `SELECT * FROM (SELECT auction, bidder, price,
          row_number() OVER (PARTITION BY auction ORDER BY price DESC, time) AS place FROM bid) WHERE place <= 10`,
  q20: expandedBids(),
};

const BOUNDED = {
  'q3 with a bound': localItems(`AND a.time BETWEEN p.time AND p.time + ${interval(30_000)}`),
  'q20 with a bound': expandedBids(`AND b.time BETWEEN a.time AND a.time + ${interval(30_000)}`),
};

async function resultOf(text: string, own = {}) {
  const { driver, inputs } = await startQuery(ours(text), { ...setting, ...own });
  for (let at = 0; at < events.length; at += 250) {
    const batch = events.slice(at, at + 250);
    for (const name of inputs)
      await driver.send(
        batch.flatMap(({ input, record }) => (input === name ? record : [])),
        { input: name },
      );
    await driver.advanceTo(batch.at(-1).record.time);
    if (at === 1000) driver.restart();
  }
  await driver.end();
  expect(driver.deadLetters).toEqual([]);
  return driver.output;
}

async function expectSame(rows: object[], text: string) {
  const expected = await oracle.rows(text);
  expect(expected.length).toBeGreaterThan(1);
  const exact = Object.keys(expected[0]).filter((name) => !/price|mean/.test(name));
  expect(difference(rows, expected, exact)).toBeUndefined();
}

test.each(Object.entries({ ...STREAMING, ...BOUNDED }))('%s runs on a stream', async (name, text) => {
  const rows = await resultOf(text);
  const latest = new Map(rows.map((row, at) => [name === 'q18' ? `${row.auction} ${row.bidder}` : at, row]));
  await expectSame([...latest.values()], text);
});

test('q12 counts by the time of arrival', async () => {
  const text = `SELECT bidder, count(*) AS bids, window_start FROM ${tens('bid')} GROUP BY bidder, window_start`;
  const { driver } = await startQuery(ours(text), { inputs: { bid: { kind: 'source' } } });
  for (const {
    input,
    record: { time, ...untimed },
  } of events)
    if (input === 'bid') await driver.send(untimed, { input, time });
  await driver.end();
  await expectSame(driver.output, text);
});

test.each(Object.entries(OF_FILES))('%s is refused on a stream, and runs on files', async (_, text) => {
  await expect(plan(ours(text), setting)).rejects.toThrow(/for ever|no last row/);
  await expectSame(await resultOf(text, { final: true }), text);
});
