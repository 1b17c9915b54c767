import { pack } from 'msgpackr';
import { describe, expect, it } from 'vitest';
import { timestampReader } from '../../src/formats/time/timestamp.js';
import { splitIngestBody } from '../../src/sources/http.js';
import { decode, NOW } from './support.js';

const NOON = Date.UTC(2026, 0, 1, 12);
const mqtt = (spec, topic, payload) => decode({ type: 'mqtt', topic: ['#'], ...spec }, [{ topic, payload }]);

describe('timestamps', () => {
  const iso = ['T12:00:00Z', 'T15:00:00+03:00', 'T12:00:00.000049+0000', 'T07:00-05', 'T12:00:00', ' 12:00:00 UTC'];
  const epochs = [NOON / 1000, NOON, NOON * 1000, BigInt(NOON) * 1_000_000n];
  it.each([...iso.map((time) => `2026-01-01${time}`), ...epochs, ...epochs.map(String), new Date(NOON)])(
    'reads %s',
    (value) => expect(timestampReader()(value)).toBe(NOON),
  );

  it.each(['', 'soon', '01/02/2026', '2026-02-29T00:00:00Z', '2026-13-01', '2026-01-01T25:00', null, true, -1, NaN])(
    'refuses %j',
    (value) => expect(timestampReader()(value)).toBeUndefined(),
  );

  it.each([
    ['2026-01-01 14:00:00.25', '2026-01-01T12:00:00.250Z'],
    ['2026-07-01 15:00:00', '2026-07-01T12:00:00Z'],
    ['2026-03-29 03:30:00', '2026-03-29T01:30:00Z'],
    ['2026-03-29 04:00:00', '2026-03-29T01:00:00Z'],
    ['2026-10-25 03:30:00', '2026-10-25T00:30:00Z'],
    ['2026-10-25 04:00:00', '2026-10-25T02:00:00Z'],
    ['2026-07-01T12:00:00Z', '2026-07-01T12:00:00Z'],
  ])('reads %s in Helsinki as %s', (local, utc) => {
    expect(timestampReader('Europe/Helsinki')(local)).toBe(Date.parse(utc));
  });
});

describe('the decoder', () => {
  const topic = ['fleet/{vehicle}/#'];

  it('adds topic fields to each record of an array, and leaves the time as it was sent', () => {
    const payload = '[{"gps":{"t":"1767268800"},"vehicle":1},{"gps.t":1767268801.5}]';
    expect(mqtt({ topic, time: 'gps.t' }, 'fleet/007/x', payload)).toMatchObject({
      records: [{ vehicle: '007', gps: { t: '1767268800' } }, { vehicle: '007' }],
      times: [NOON, NOON + 1500],
    });
  });

  it('wraps a bare value only when the topic has fields', () => {
    expect(mqtt({ topic }, 'fleet/a', '45').records).toEqual([{ vehicle: 'a', value: 45 }]);
    expect(mqtt({ format: 'text' }, 'a', 'on')).toMatchObject({ records: ['on'], times: [NOW] });
  });

  it('reads 64-bit MessagePack integers as numbers where that is exact, and otherwise as text', () => {
    const { records } = mqtt({ format: 'msgpack' }, 'a', pack({ t: BigInt(NOON), id: 2n ** 60n }));
    expect(records).toEqual([{ t: NOON, id: '1152921504606846976' }]);
  });

  it('counts what holds no record as skipped', () => {
    expect(mqtt({}, 'a', '[]').skipped).toEqual(['empty array']);
    expect(decode({ format: 'capture', topic: ['a'] }, [{ topic: 'b', payload: '1' }]).skipped).toEqual([
      'other topic',
    ]);
  });

  it.each([
    [{}, '', /payload is empty/],
    [{}, '{"a":', /not valid JSON/],
    [{}, pack({ a: 1 }), /looks binary/],
    [{ format: 'msgpack' }, '{"a":1}', /looks like JSON/],
    [{ time: 'ts' }, '{"tst":1}', /no time field "ts"; its fields are tst/],
    [{ time: 'ts' }, '{"ts":"soon"}', /The time field "ts" holds "soon"/],
    [{ profile: 'hfp' }, '{"lat":1}', /An HFP payload is/],
    [{ profile: 'hfp' }, '{"VP":{}}', /the topic is "a"/],
  ])('names the cause for %j and %j', (spec, payload, cause) => {
    expect(mqtt(spec, 'a', payload).dead[0].reason).toMatch(cause);
  });

  it.each(['v1/journey/ongoing', 'v2/journey/ongoing/vp'])('makes a fix of HFP %s, without its nulls', (levels) => {
    const VP = { tst: '2026-01-01T12:00:00Z', veh: 5, spd: 0, hdg: null, lat: 60.1, long: 24.9, acc: -1, odo: 42 };
    const { records } = mqtt({ profile: 'hfp' }, `/hfp/${levels}/bus/0012/00005/1055/1`, JSON.stringify({ VP }));
    const measured = { lat: 60.1, lon: 24.9, speed: 0, acceleration: -1, odometer: 42 };
    expect(records).toStrictEqual([{ vehicle: '0012/00005', time: NOON, kind: 'bus', route: '1055', ...measured }]);
  });
});

describe('an ingest body', () => {
  const ingest = (body, format = 'json', type?) =>
    decode({ type: 'http', format }, splitIngestBody(Buffer.from(body), { format }, type));
  const two = [{ a: { b: 1 } }, { a: [{}] }];

  it.each([
    ['json', JSON.stringify(two)],
    ['json', `\ufeff${JSON.stringify(two, null, 2)}`],
    ['json', two.map((record) => JSON.stringify(record)).join('\r\n')],
    ['json', two.map((record) => JSON.stringify(record, null, 2)).join('\n')],
    ['msgpack', pack(two)],
    ['msgpack', Buffer.concat(two.map((record) => pack(record)))],
  ])('is split into records (%s, case %#)', (format, body) => {
    expect(ingest(body, format)).toMatchObject({ records: two, dead: [] });
  });

  it('may be one object, an empty array or lines of text', () => {
    expect(ingest('{"a":{"b":1}\n}').records).toEqual([two[0]]);
    expect(ingest('[]').records).toEqual([]);
    expect(ingest('on\r\noff\n', 'text').records).toEqual(['on', 'off']);
  });

  it('keeps the lines around a bad one', () => {
    const { records, dead } = ingest('{"a":\n{"a":1}\n{"a":2}');
    expect([records, dead.length]).toEqual([[{ a: 1 }, { a: 2 }], 1]);
  });

  it.each([
    [' \n', 'json', /empty/],
    ['a=1&b=2', 'json', /not a JSON object/],
    ['{\n"a": oops,\n"b": [\n1\n]\n}', 'json', /not a JSON object/],
    ['{"a":1}', 'msgpack', /looks like text/],
    [pack({ a: 'long' }).subarray(0, -1), 'msgpack', /cut short/],
  ])('is refused when nothing in it is readable (case %#)', (body, format, cause) => {
    const refusal = expect.objectContaining({ code: 'BAD_REQUEST', message: expect.stringMatching(cause) });
    expect(() => ingest(body, format)).toThrow(refusal);
  });
});
