import { expect, test } from 'vitest';
import { createDecoder } from '../../src/formats/decoder.js';
import { Batch } from '../../src/runtime/engine/batch.js';
import { DecodedSource } from '../../src/runtime/engine/decode.js';
import { parseQuery, planQuery } from '../../src/sql/plan/planner.js';
import { fieldsRead } from '../../src/sql/run/fields-read.js';
import { ByteWriter } from '../../src/storage/byte-writer.js';
import { EntryCursor, EntryKind, writeEntry } from '../../src/storage/entries.js';
import { readLines, start } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';

const T = 1_700_000_040_000;
const COLUMNS = ['a', 'b', 'c', 'pos', 'pos.lat', 'unread'];
const MINUTE = "TUMBLE(fixes, time, INTERVAL '1 minute')";

test.each([
  ['SELECT a FROM fixes WHERE b > 1', ['a', 'b']],
  ['SELECT pos.lat FROM fixes', ['pos', 'pos.lat']],
  [`SELECT first(a ORDER BY b) FILTER (WHERE c) FROM ${MINUTE} GROUP BY window_start`, ['a', 'b', 'c']],
  ['SELECT f.a, v.* FROM fixes f JOIN vans v ON v.id = f.b', ['a', 'b']],
  ['SELECT a FROM fixes UNION ALL SELECT b FROM fixes', ['a', 'b']],
  ['SELECT * FROM (SELECT a, max(b) FROM fixes GROUP BY a)', ['a', 'b']],
  ['SELECT * FROM fixes WHERE a > 1', undefined],
  ['SELECT f.* FROM fixes f JOIN vans v ON v.id = f.b', undefined],
  ["SELECT * FROM HOP(fixes, time, INTERVAL '1 minute', INTERVAL '2 minutes')", undefined],
  ['SELECT a FROM fixes UNION ALL SELECT LAG(a) OVER (PARTITION BY b ORDER BY time) FROM fixes', undefined],
  [
    "SELECT x.a FROM fixes x JOIN fixes y ON x.b = y.b AND y.time BETWEEN x.time AND x.time + INTERVAL '1 second'",
    undefined,
  ],
  [`SELECT a, ROW_NUMBER() OVER (PARTITION BY window_start ORDER BY b) FROM ${MINUTE}`, undefined],
])('%s reads %j', async (sql, expected) => {
  const inputs = { fixes: { kind: 'source', time: ['time'] }, vans: { kind: 'table', key: 'id' } };
  const catalogue = { names: Object.keys(inputs), inputOf: (name) => inputs[name], allowedLatenessMs: 0 };
  const { query } = planQuery(await parseQuery(sql), { ...catalogue, hasFunctions: false, final: false });
  const names = fieldsRead(query, 'fixes');
  expect(names && COLUMNS.filter((name) => names.includes(name))).toEqual(expected);
});

const fix = (seq: number, more = {}) => ({
  seq,
  vehicle: `bus-${seq % 7}`,
  Fix_Time: new Date(T + seq).toISOString(),
  speed: 1 + (seq % 50),
  pos: { lat: 60.5, tags: [seq, 'x'] },
  note: `note ${seq}`,
  ...more,
});

function decoded(payloads: string[]) {
  const spec = { type: 'mqtt', topic: 'in', format: 'json', time: 'fixTime', maxAhead: Infinity };
  const source = new DecodedSource(1, { name: 'in', spec, decode: createDecoder(spec) }, undefined, new Set(['speed']));
  const out = new ByteWriter();
  for (const payload of payloads) writeEntry(out, EntryKind.message, 1, { payload }, T);
  const entry = new EntryCursor(out.bytes());
  for (let seq = 1; entry.next(); seq++) source.take(entry, seq);
  return source.outcome;
}

const fixes = Array.from({ length: 40 }, (_, seq) => fix(seq));
const texts = fixes.map((record) => JSON.stringify(record));

test('a batch has the wanted fields, the time and the vehicle at hand, and gives whole records by every other way', () => {
  const batch = () => decoded(texts).output();
  expect(batch().narrowValue(39)).toEqual({ vehicle: 'bus-4', Fix_Time: fixes[39].Fix_Time, speed: 40 });
  expect(batch().time(39)).toBe(T + 39);
  expect(JSON.stringify(batch().value(39))).toBe(texts[39]);
  expect(batch().named('in').values).toEqual(fixes);
  expect(Batch.merge([batch().slice(35, 40), batch().slice(0, 35)]).values).toEqual(fixes);
  expect(Batch.unpack(batch().pack()).values).toEqual(fixes);
});

test('a fault in a field that nobody wants is still a dead letter, and an error names all the fields', () => {
  const broken = [texts[1].replace('60.5', '60.'), texts[1].replace('note 1', 'a\tb'), texts[1].replace(':1,', ':01,')];
  const outcome = decoded([...texts, ...broken, `[${texts[2]},${texts[3]}]`]);
  expect(outcome.output().values).toEqual([...fixes, fixes[2], fixes[3]]);
  expect(outcome.letters.map(([, json]) => JSON.parse(json).message.payload)).toEqual(broken);
  const { letters } = decoded(Array(40).fill('{"speed":1,"note":"a"}'));
  expect(JSON.parse(letters[39][1]).error).toContain('its fields are speed, note');
});

/** A narrow record that fails is tried again whole, so the count shows that it was narrow. */
const FUNCTIONS = `
  const tries = new Map();
  export function checked(speed, seq) {
    if (speed > 0) return speed;
    tries.set(seq, (tries.get(seq) ?? 0) + 1);
    throw new Error('try ' + tries.get(seq));
  }`;
const counting = (what: string) =>
  `SELECT vehicle, sum(${what}) FROM TUMBLE(in, Fix_Time, INTERVAL '1 second') GROUP BY vehicle, window_start`;

async function busyWorkflow(services: object, sinks: object = {}) {
  const workflow = {
    sources: { in: { type: 'http', time: 'Fix_Time', lateness: '0s', idleTimeout: '1h' } },
    services,
    sinks: { out: { from: 'job', type: 'file', path: 'out.ndjson' }, ...sinks },
  };
  const folder = scratch({ 'workflow.yaml': JSON.stringify(workflow), 'functions.ts': FUNCTIONS });
  const running = await start(folder, { workers: 1 });
  const sent = [];
  const burst = async (change = (_: number) => ({})) => {
    const records = Array.from({ length: 2000 }, (_, at) => fix(sent.length + at, change(at)));
    sent.push(...records);
    await running.send(records);
    await running.settled();
  };
  return { ...running, folder, sent, burst };
}

test('dead letters, late records, a tap, a trial and a retry all have whole records', async () => {
  const job = { sql: counting('checked(speed, seq)'), functions: 'functions.ts' };
  const late = { from: 'job.late', type: 'file', path: 'late.ndjson' };
  const { workflow, folder, sent, burst, settled, service } = await busyWorkflow({ job }, { late });
  const letters = async () => (await workflow.deadLetters({ limit: 1000 })).letters;
  const OLD = new Date(T - 60_000).toISOString();
  await burst();
  await until(() => readLines(folder).length > 0);
  const tapped = [];
  workflow.tap('in', (records) => tapped.push(...records.map(({ value }) => value)));
  await until(async () => {
    await burst((at) => [{ speed: 0 }, { Fix_Time: OLD }][at % 500] ?? {});
    return (await letters()).some(({ error }) => error.includes('try 2'));
  });

  const failed = sent.filter(({ speed }) => speed === 0);
  // A query's rows have their time in milliseconds.
  const asRow = (record) => ({ ...record, Fix_Time: Date.parse(record.Fix_Time) });
  expect((await letters()).map(({ record }) => record)).toEqual(failed);
  expect(readLines(folder, 'late.ndjson')).toEqual(sent.filter(({ Fix_Time }) => Fix_Time === OLD).map(asRow));
  expect(tapped.length).toBeGreaterThan(1000);
  expect(tapped).toEqual(tapped.map(({ seq }) => sent[seq]));

  // The trial would refuse this version if its samples had no note.
  const sql = counting('checked(length(note), seq)');
  await workflow.deploy('job', { sql });
  await workflow.retryDeadLetters();
  await settled();
  expect(await letters()).toEqual([]);
  expect(service('job').in).toBe(sent.length + failed.length);
});

test('a name is suggested for a missing field, though only later records have it', async () => {
  const { burst, service } = await busyWorkflow({ job: { sql: 'SELECT seq FROM in WHERE cargo > 0' } });
  for (let count = 0; count < 3; count++) await burst();
  expect(service('job').warnings.join()).not.toContain('Did you mean');
  await burst(() => ({ cargoC: 1 }));
  await until(() => service('job').warnings.join().includes('Did you mean "cargoC"?'));
});

test('two queries of one source each get their fields, and a later SELECT * gets all', async () => {
  const services = {
    job: { sql: 'SELECT seq, pos.tags[1] AS tag FROM in WHERE speed = 50' },
    notes: { sql: 'SELECT note FROM in' },
  };
  const noted = { from: 'notes', type: 'file', path: 'notes.ndjson' };
  const { workflow, folder, sent, burst } = await busyWorkflow(services, { noted });
  const fastest = () => sent.filter(({ speed }) => speed === 50);
  for (let count = 0; count < 3; count++) await burst();
  const before = fastest().map(({ seq }) => ({ seq, tag: seq }));
  await workflow.deploy('job', { sql: 'SELECT * FROM in WHERE speed = 50' });
  for (let count = 0; count < 3; count++) await burst();
  const after = fastest().map((record) => ({ ...record, Fix_Time: T + record.seq }));
  expect(readLines(folder)).toEqual([...before, ...after.slice(before.length)]);
  expect(readLines(folder, 'notes.ndjson')).toEqual(sent.map(({ note }) => ({ note })));
});
