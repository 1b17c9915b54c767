import fc from 'fast-check';
import { expect, test } from 'vitest';
import { numbered, numbersIn, openSink, range, type TestDatabase } from './support.js';

const matching = (pattern: RegExp) => expect.stringMatching(pattern);

/** What both database sinks do alike. */
export function sinkCases(fresh: () => Promise<TestDatabase>) {
  async function withTable(sql: string, settings = {}) {
    const database = await fresh();
    if (sql) await database.query(sql);
    return { database, query: database.query, sink: await openSink(database, settings) };
  }

  test('a made table takes fractions after whole numbers, values after nulls, and new fields after a restart', async () => {
    const { database, query, sink } = await withTable('');
    await sink.write([{ n: 1, distanceM: 5, plate: null, tempC: '' }]);
    await sink.write([{ n: 2, distanceM: 0.1 + 0.2, plate: 'AB-1', tempC: 4 }]);
    const again = await openSink(database, {}, sink.mark);
    expect(await again.write([{ n: 3, GPSFixType: '3d', xmin: 1, tempC: '' }], 2)).toEqual({});
    const nothing = { distance_m: null, plate: null, temp_c: null, gps_fix_type: null, xmin_: null };
    expect(await query('SELECT * FROM t ORDER BY n')).toEqual([
      { ...nothing, n: 1, distance_m: 5 },
      { ...nothing, n: 2, distance_m: 0.30000000000000004, plate: 'AB-1', temp_c: 4 },
      { ...nothing, n: 3, gps_fix_type: '3d', xmin_: 1 },
    ]);
    expect([...sink.warnings, ...again.warnings]).toEqual([]);
  });

  test('an existing table is matched by name, keeps its defaults, and a field with no column is reported until it has one', async () => {
    const { query, sink } = await withTable(`CREATE TABLE t (n int, distance_m real, "PlateNo" text, from_lat real,
      depot text DEFAULT 'north', twice int GENERATED ALWAYS AS (n * 2) STORED)`);
    await sink.write([
      { n: 1, distanceM: 1.5, plate_no: 17, from: { lat: 60.5, lon: 24 }, twice: 9 },
      { n: 2, depot: null, depto: 'x' },
      { n: 3, depot: 'south' },
    ]);
    await sink.write([{ n: 4, depto: 'y' }]);
    const nothing = { distance_m: null, PlateNo: null, from_lat: null };
    expect(await query('SELECT * FROM t')).toEqual([
      { n: 1, distance_m: 1.5, PlateNo: '17', from_lat: 60.5, depot: 'north', twice: 2 },
      { ...nothing, n: 2, depot: null, twice: 4 },
      { ...nothing, n: 3, depot: 'south', twice: 6 },
      { ...nothing, n: 4, depot: 'north', twice: 8 },
    ]);
    const [lon, twice] = [matching(/the field "from.lon", .*without it\.$/), matching(/the field "twice"/)];
    expect(sink.warnings).toEqual([lon, twice, matching(/the field "depto", .*Did you mean "depot"\?$/)]);
    await query('ALTER TABLE t ADD COLUMN depto text');
    await sink.write([{ n: 5 }]);
    expect(sink.warnings).toEqual([lon, twice]);
    await sink.write([{ n: 6, N: 7 }]);
    await sink.write([{ n: 8 }]);
    expect(sink.warnings).toEqual([lon, twice, matching(/the field "N", .*Another field of the record fills/)]);
  });

  test('names and values stay text, whatever they hold', async () => {
    const table = `it's "odd"; --`;
    const { query, sink } = await withTable('', { table, key: ['a"b'] });
    const long = 'ä'.repeat(40);
    const text = `O'Neil"); -- $1 ? \\ 😀`;
    const record = { 'a"b': text, select: 1, $1: 2, '': 3, [`${long}1`]: 4, [`${long}2`]: 5, ['__proto__']: 6 };
    await sink.write([record]);
    await sink.write([record]);
    const [row, ...others] = await query(`SELECT * FROM "it's ""odd""; --"`);
    expect([Object.values(row), others, sink.warnings]).toEqual([[text, 1, 2, 3, 4, 5, 6], [], []]);
  });

  test('with a key, the table ends as if each record had been applied alone and in order', async () => {
    const record = fc.record(
      {
        van: fc.constantFrom('a', 'b', 'c'),
        legNo: fc.nat(3),
        x: fc.option(fc.integer({ min: -1, max: 9 })),
        y: fc.nat(9),
      },
      { requiredKeys: ['van', 'legNo'] },
    );
    const { query, sink } = await withTable(
      'CREATE TABLE t (van text, leg_no int, x int CHECK (x >= 0), y int DEFAULT 77, PRIMARY KEY (van, leg_no))',
      { key: ['van', 'legNo'] },
    );
    const model = new Map();
    let position = 0;
    for (const batch of fc.sample(fc.array(record, { minLength: 1, maxLength: 40, size: 'max' }), {
      seed: 18,
      numRuns: 8,
    })) {
      const bad = [];
      for (const { legNo, ...fields } of batch) {
        const key = `${fields.van}${legNo}`;
        if (fields.x === -1) bad.push(String(position));
        else model.set(key, { x: null, y: 77, ...model.get(key), ...fields, leg_no: legNo });
        position++;
      }
      expect(Object.keys(await sink.write(batch))).toEqual(bad);
      const expected = [...model.keys()].sort().map((key) => model.get(key));
      expect(await query('SELECT * FROM t ORDER BY van, leg_no')).toEqual(expected);
    }
  });

  test('a record that cannot be a row is refused with its cause, even if none can', async () => {
    const { database, sink } = await withTable('', { key: ['n'] });
    expect(await sink.write([{ type: 'trip-start' }, 7, { n: null }])).toEqual({
      0: 'The record lacks the key "n"; its fields are type',
      1: matching(/it is a number/),
      2: matching(/the key "n"/),
    });
    expect(await sink.write([{ n: 1 }, { n: null }, { n: 2 }])).toEqual({ 4: 'The key "n" has no value' });
    expect(await numbersIn(database)).toEqual([1, 2]);
  });

  test('rows that break a constraint are refused, deferred ones too, and the rest are written', async () => {
    const { database, sink } = await withTable(`CREATE TABLE vans (id int PRIMARY KEY); INSERT INTO vans VALUES (1);
      CREATE TABLE t (n int NOT NULL UNIQUE, at timestamp, van int REFERENCES vans DEFERRABLE INITIALLY DEFERRED)`);
    const rows = [
      { n: 0 },
      { van: 1 },
      { n: 2, van: 1 },
      { n: 0 },
      { n: 4, van: 2 },
      { n: 5 },
      { n: 6, at: 'now' },
      { z: 1 },
    ];
    expect(await sink.write(rows)).toEqual({
      1: matching(/not.null/i),
      3: matching(/unique/i),
      4: matching(/foreign key/i),
      6: matching(/^column "at": "now" is no timestamp/),
      7: 'No field of the record has a column; its fields are z',
    });
    expect(await numbersIn(database)).toEqual([0, 2, 5]);
  });

  test('a key with no unique index waits, and the SQL in the message mends it', async () => {
    const { database, query, sink } = await withTable('CREATE TABLE t (n int)', { key: ['n'] });
    const { message } = await sink.write(numbered(0, 2)).catch((error) => error);
    await sink.close();
    await query(message.split('run: ')[1]);
    await (await openSink(database, { key: ['n'] }, sink.mark)).write(numbered(0, 2));
    expect(await numbersIn(database)).toEqual([0, 1]);
    const misspelt = await openSink(database, { key: ['m'] });
    await expect(misspelt.write([{ m: 1 }])).rejects.toThrow('No column takes the key "m". Did you mean "n"?');
  });

  test('a repeat in batches of other sizes writes nothing twice, and names the same refusals', async () => {
    const { database, sink } = await withTable('CREATE TABLE t (n int CHECK (n % 5 <> 4))');
    const refused = await sink.write(numbered(0, 10));
    expect(Object.keys(refused)).toEqual(['4', '9']);
    const again = await openSink(database, {}, sink.mark);
    expect(await again.write(numbered(0, 6))).toEqual({ 4: refused[4] });
    expect(await again.write(numbered(6, 12))).toEqual({ 9: refused[9] });
    await again.write(numbered(12, 13));
    expect(await numbersIn(database)).toEqual([0, 1, 2, 3, 5, 6, 7, 8, 10, 11, 12]);
  });

  test('two live writers of one outbox write each row once, and another outbox writes its own', async () => {
    const database = await fresh();
    const [old, stranger] = await Promise.all([openSink(database), openSink(database, {}, '120:999')]);
    const successor = await openSink(database, {}, old.mark);
    const deliver = async (sink, size, offset = 0) => {
      for (let at = 0; at < 60; at += size) await sink.write(numbered(offset + at, offset + at + size));
    };
    await Promise.all([deliver(old, 4), deliver(successor, 6), deliver(stranger, 10, 60)]);
    expect(await numbersIn(database)).toEqual(range(0, 120));
  });

  test('a restored backup passes over what the original wrote, and writes all that is its own', async () => {
    const { database, sink } = await withTable('');
    await sink.write(numbered(0, 20));
    const tagOf = (position) => (position < 8 ? 'a' : 'b');
    for (const _start of [1, 2]) {
      const restored = await openSink(database, {}, sink.mark);
      await restored.write([...numbered(5, 8), ...numbered(20, 24)], 5, tagOf);
    }
    await (await openSink(database, { table: 'elsewhere' }, sink.mark)).write(numbered(5, 8), 5);
    expect([await numbersIn(database), await numbersIn(database, 'elsewhere')]).toEqual([range(0, 24), [5, 6, 7]]);
  });

  test('a copy of the data directory writes all that is its own under the same ids, while the original goes on', async () => {
    const { database, sink } = await withTable('');
    await sink.write(numbered(0, 250));
    const own = [...numbered(90, 105), ...numbered(1000, 1200)];
    for (const size of [7, 120]) {
      const copy = await openSink(database, {}, sink.mark);
      for (let at = 0; at < own.length; at += size) await copy.write(own.slice(at, at + size), 90 + at);
      await sink.write(numbered(240, 320), 240);
      expect([sink.logged, copy.logged]).toEqual([[], []]);
    }
    expect(await numbersIn(database)).toEqual([...range(0, 320), ...range(1000, 1200)]);
  });

  test('it forgets what is a million records back, and then repeats a record rather than lose one', async () => {
    const { database, query, sink } = await withTable('');
    await sink.write(numbered(0, 300));
    await sink.write(numbered(300, 600), 999_950);
    const pages = await query('SELECT page FROM contraflow_positions ORDER BY page');
    expect(pages.map(({ page }) => Number(page))).toEqual([2, 9999, 10_000, 10_001, 10_002]);
    for (const toldOf of [1, 0]) {
      const restored = await openSink(database, {}, sink.mark);
      await restored.write(numbered(198, 202), 198);
      expect(restored.logged.filter(({ message }) => /may repeat/.test(message))).toHaveLength(toldOf);
      await sink.write(numbered(600, 601), 1_000_400);
    }
    expect(await numbersIn(database)).toEqual([...range(0, 601), 198, 199].sort((a, b) => a - b));
  });

  test('it goes on after records that the outbox dropped, and says how many the table missed', async () => {
    const { database, sink } = await withTable('');
    await sink.write(numbered(0, 4));
    await sink.write(numbered(2, 5), 2);
    await sink.write(numbered(8, 10), 8);
    expect(await numbersIn(database)).toEqual([0, 1, 2, 3, 4, 8, 9]);
    expect(sink.logged).toMatchObject([{ records: 3 }]);
  });
}
