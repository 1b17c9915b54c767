import { join } from 'node:path';
import { pack } from 'msgpackr';
import { describe, expect, it } from 'vitest';
import { testWorkflow } from '../../src/testing/workflow-driver.js';
import { parseSpec, parseWorkflow } from '../../src/workflow/parse.js';
import { scratch } from '../support/scratch.js';
import { NOON, read, sourceOf, workflowOf } from './feed-support.js';
import { decode, NOW } from './support.js';

const mapped = (fields: string, record: object, more = '') =>
  read(`type: http, fields: { vehicle: id, ${fields} }, ${more}`, '', { id: 'a', ...record });
const fixOf = (fields: string, record: object, more = '') => mapped(fields, record, more).records[0];
const base = { vehicle: 'a', time: NOW };

describe('sensors', () => {
  it('are kept as they were sent, and left out if unknown', () => {
    const record = { s: { temp: -18.5 }, d: ' 007\u200b', o: false, t: [1, 2], f: 'n/a' };
    expect(fixOf('cargoC: s.temp, driver: d, door: o, tyres: t, fuel: f, alt: x', record)).toStrictEqual({
      ...base,
      ...{ cargoC: -18.5, driver: '007', door: false, tyres: [1, 2] },
    });
  });

  it.each([
    ['type: number', '12.5', 12.5],
    ['type: text', 17, '17'],
    ['type: boolean', 'ON', true],
    ['scale: 0.1', '231', 23.1],
    ['scale: 0.5, offset: -40', 43, -18.5],
    ['offset: -273.15', 293.15, 20],
    ['scale: 0.1', 1_234_567_891, 123_456_789.1],
  ])('take %s', (keys, x, expected) => expect(fixOf(`s: { from: x, ${keys} }`, { x }).s).toBe(expected));

  it('name a value of the wrong type, and keep its fix', () => {
    const source = sourceOf('type: http, fields: { vehicle: id, fuel: { from: x, type: number } }');
    const warnings = [];
    const { records } = decode(source, [{ payload: '{"id":"a","x":"full"}' }], (text) => warnings.push(text));
    expect(records).toStrictEqual([base]);
    expect(warnings).toEqual([
      'The fuel field, "x", holds "full", which is no number. Such values are left out, and their fixes are kept.',
    ]);
  });

  it('may have a name that is near a known one, given a type or the known one too', () => {
    expect(fixOf('sped: { from: x, type: number }, heading: x, course: x', { x: 1 })).toMatchObject({
      sped: 1,
      course: 1,
    });
  });

  it.each([
    ['sped: x', /fields.sped is not a field of a fix\s+Did you mean "speed"\? .* give it a type/],
    ['Speed: x', /Did you mean "speed"/],
    ['longitude: x', /Did you mean "lon"/],
    ['lattitude: x', /Did you mean "lat"/],
    ['timestamp: x', /Did you mean "time"/],
    ['__proto__: x', /__proto__/],
    ['constructor: x', /constructor cannot be the name of a field/],
    ['toJSON: x', /cannot be the name of a field/],
    ['fuel: { from: x, unit: l }', /Convert a sensor with scale and offset/],
    ['fuel: { from: x, type: text, scale: 2 }', /scale applies only to a number/],
    ['fuel: { from: x, scale: half }', /scale cannot be "half"/],
    ['fuel: { type: number }', /fuel.from is missing/],
    ['fuel: { from: x, value: 1 }', /value cannot go with from/],
    ['speed: { value: fast }', /value cannot be "fast"/],
    ['route: { from: x, scale: 2 }', /scale is not a known key/],
  ])('refuses %s', (fields, error) => {
    expect(() => sourceOf(`type: http, fields: { vehicle: id, ${fields} }`)).toThrow(error);
  });

  it('reach the end of the services that pass positions on', async () => {
    const folder = scratch({
      'workflow.yaml': `sources: { in: { type: http, fields: { vehicle: id, time: t, lat: y, lon: x, cargoC: c } } }
services:
  changed: { from: in, use: transformation, params: { convert: { cargoC: C to F } } }
  detected: { from: changed, use: vehicle-detection }
  corrected: { from: detected, use: filtering-correction }
sinks: { out: { type: stdout, from: corrected } }`,
    });
    const driver = await testWorkflow(join(folder, 'workflow.yaml'));
    await driver.send('in', { id: 'a', t: NOON, y: 60, x: 24, c: -40 });
    expect(driver.output('out')).toMatchObject([{ type: 'detection', vehicle: 'a', cargoC: expect.closeTo(-40) }]);
  });

  it('are the same in a spec that a program gives', () => {
    const fields =
      'vehicle: { value: a }, lat: [a, b], lon: c, schema: { from: x, scale: 0.1, offset: -4 }, n: { value: 1 }';
    for (const time of ['t', '[d, c]', '{ from: t, unit: s, epoch: 2000-01-01 }', '{ from: t, year: 2026 }']) {
      const { spec } = parseWorkflow(workflowOf(`type: http, time: ${time}, fields: { ${fields} }`), {
        file: '/w.yaml',
      });
      expect(parseSpec(spec)).toEqual(spec);
    }
  });
});

describe('the fields of a fix', () => {
  it('may be constants', () => {
    const fields = `vehicle: { value: 007 }, kind: { value: van }, ignition: { value: on }, lat: { value: 60.5 },
      lon: { value: 24.5W }, axles: { value: 2 }, depot: { value: 012 }, cooled: { value: true }`.replace('\n', '');
    expect(read(`type: http, decimal: ",", fields: { ${fields} }`, '', {}).records).toStrictEqual([
      {
        vehicle: '007',
        time: NOW,
        lat: 60.5,
        lon: -24.5,
        kind: 'van',
        ignition: true,
        axles: 2,
        depot: '012',
        cooled: true,
      },
    ]);
  });

  it("take the vehicle from a file's name", () => {
    const spec = sourceOf('type: file, path: van7.ndjson, fields: { speed: v }');
    expect(decode(spec, [{ topic: 'van7', payload: '{"v":1}' }]).records).toEqual([
      { vehicle: 'van7', time: NOW, speed: 1 },
    ]);
  });

  it('are scaled before their unit is converted', () => {
    expect(fixOf('speed: { from: x, scale: 0.1, unit: km/h }', { x: 360 }).speed).toBe(10);
  });

  it('include an accuracy, of which 0 and -1 mean unknown', () => {
    const accuracies = [250, 0, -1].map((x) => fixOf('accuracy: { from: x, unit: cm }', { x }).accuracy);
    expect(accuracies).toEqual([2.5, undefined, undefined]);
  });
});

describe('coordinates', () => {
  it.each([
    ['50.000N', '10.500E', 50, 10.5],
    ['S 33,5', 'w70,25', -33.5, -70.25],
    ['50.5° N', '-10.5°', 50.5, -10.5],
    ['50°30\'36"N', '0°07′30″W', 50.51, -0.125],
    ["N 50° 30.6'", "E 010° 15.000'", 50.51, 10.25],
    ['50 30 36 S', '-0:07:30', -50.51, -0.125],
    ['50 deg 30\' 36.00" N', "10º15'E", 50.51, 10.25],
    ['5030.600,N', '00007.500W', 50.51, -0.125],
  ])('reads %s, %s', (y, x, lat, lon) =>
    expect(fixOf('lat: y, lon: x', { y, x })).toStrictEqual({ ...base, lat, lon }),
  );

  it('reads a hemisphere from a field of its own, and NMEA numbers', () => {
    const fields = 'lat: { from: [y, ns], unit: ddmm }, lon: [x, ew]';
    expect(fixOf(fields, { y: 5030.6, ns: 'S', x: 10.5, ew: 'West' })).toMatchObject({ lat: -50.51, lon: -10.5 });
    expect(fixOf(fields, { y: 5030.6, x: 10.5, ew: 'W' })).toStrictEqual(base);
    expect(mapped(fields, { y: 1, ns: 'A', x: 1, ew: 'E' }).errors[0]).toMatch(
      /holds 1 and "A", which has no hemisphere/,
    );
  });

  it.each([
    ['10.5E', /is a longitude; check that lat and lon are not swapped/],
    ["50°61'N", /60 minutes/],
    ['-50.5S', /both a sign and a hemisphere/],
    ['95N', /not within ±90/],
    [5030.6, /ddmm for NMEA/],
    ['50.5 10.5', /is no number/],
  ])('explains the latitude %s', (y, cause) => expect(mapped('lat: y, lon: x', { y, x: 1 }).errors[0]).toMatch(cause));
});

describe('ids', () => {
  it.each(['van1\u00a0', '\u200bvan1', '\ufeff van1 \u200b\u202f', '\u202avan1\u202c'])('%j is van1', (id) => {
    expect(fixOf('', { id }).vehicle).toBe('van1');
    expect(read('type: http', '', { vehicle: id }).records).toEqual([{ vehicle: 'van1' }]);
  });

  it('stay exact in JSON, as text where a double would round them', () => {
    const json = String.raw`{"a":[{"id":1790000000000000001}],"b":-9007199254740992,"c":9007199254740991,"d":1.5e300,
      "e":0.12345678901234567890,"f":"x\":1790000000000000001"}`;
    expect(read('type: http', '', Buffer.from(json)).records).toEqual([
      {
        a: [{ id: '1790000000000000001' }],
        ...{ b: '-9007199254740992', c: 2 ** 53 - 1, d: 1.5e300, e: 0.12345678901234568, f: 'x":1790000000000000001' },
      },
    ]);
    const { records } = read(
      'type: mqtt, topic: a, fields: { vehicle: id }',
      'a',
      Buffer.from('[{"id":89358000000000000017}]'),
    );
    expect(records[0].vehicle).toBe('89358000000000000017');
  });

  it('stay exact in MessagePack', () => {
    const sent = { a: [2n ** 53n, 2n ** 53n - 1n], b: -(2n ** 62n), c: -5n, d: 2n ** 64n - 1n };
    expect(read('type: http, format: msgpack', '', pack(sent)).records).toEqual([
      { a: ['9007199254740992', 2 ** 53 - 1], b: '-4611686018427387904', c: -5, d: '18446744073709551615' },
    ]);
  });
});

it('reads the words of doors and switches as booleans', () => {
  const door = (x: string) => fixOf('door: { from: x, type: boolean }', { x }).door;
  expect(['Open', 'CLOSED', 'active', 'inactive'].map(door)).toEqual([true, false, true, false]);
});

it('adds fields to the fixes of a profile', () => {
  const source = 'type: mqtt, profile: owntracks, fields: { battery: batt, kind: { value: phone } }';
  const location = { _type: 'location', tst: NOON / 1000, lat: 50, lon: 10, batt: 80 };
  expect(read(source, 'owntracks/a/b', location, { _type: 'lwt' })).toMatchObject({
    records: [{ vehicle: 'a/b', time: NOON, lat: 50, lon: 10, battery: 80, kind: 'phone' }],
    skipped: ['not a position'],
  });
});
