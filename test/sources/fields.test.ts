import { describe, expect, it } from 'vitest';
import { usesArrivalTime } from '../../src/workflow/feeds.js';
import { NOON, read, sourceOf } from './feed-support.js';
import { NOW } from './support.js';

const mapped = (fields, record, more = '') =>
  read(`type: http, fields: { vehicle: id, ${fields} }, ${more}`, '', { id: 'a', ...record });

describe('fields', () => {
  it('reads topic fields, paths, indexes and names in any case', () => {
    const source =
      'type: mqtt, topic: "f/{car}", fields: { vehicle: car, time: fix_time, lat: gps.at.1, lon: gps.at.0, route: line, ignition: key }';
    const { records, times } = read(source, 'f/007', {
      ' Fix Time ': NOON / 1000,
      GPS: { At: [24.9, ' 60.1'] },
      LINE: 55,
      key: 'OFF',
    });
    expect(records).toStrictEqual([{ vehicle: '007', time: NOON, lat: 60.1, lon: 24.9, route: '55', ignition: false }]);
    expect(times).toEqual([NOON]);
  });

  it.each([
    ['speed', 'KPH', 36, 10],
    ['speed', 'mph', 100, 44.704],
    ['speed', 'knots', 36, 18.52],
    ['odometer', 'km', 1.5, 1500],
    ['odometer', 'miles', 10, 16093.44],
    ['acceleration', 'g', -0.5, -4.903325],
    ['acceleration', 'm/s²', 2, 2],
    ['time', 'epoch ms', 5000, 5000],
    ['time', 'us', NOON * 1000, NOON],
  ])('converts %s from %s', (field, unit, x, expected) => {
    expect(mapped(`${field}: { from: x, unit: ${unit} }`, { x }).records[0][field]).toBeCloseTo(expected, 9);
  });

  it.each([null, undefined, '', ' ', 'n/a', 'N/A', 'NaN', 'NULL', '-'])('leaves out %j, and half a position', (x) => {
    const { records } = mapped('speed: x, ignition: x, lat: x, lon: y, heading: z', { x, y: 24, z: 0 });
    expect(records).toStrictEqual([{ vehicle: 'a', time: NOW, heading: 0 }]);
  });

  it.each([
    ['speed: x', { x: 'fast' }, /speed field, "x", holds "fast", which is no number/],
    ['speed: x', { x: '12,5' }, /set decimal: ","/],
    ['lat: x, lon: x', { x: 120 }, /lat field.*not within ±90/],
    ['ignition: x', { x: 'maybe' }, /none of true, false/],
    ['time: ts', { t: 1 }, /needs a time, but "ts" is empty or missing; its fields are id, t/],
    ['', { id: null }, /needs a vehicle, but "id" holds null/],
    ['time: x', { x: '01/02/2024 10:00' }, /"01\/02\/2024 10:00".*set dateOrder/],
    ['time: x', { x: '13/02/24' }, /set dateOrder/],
    ['time: x', { x: '30/02/2024' }, /is no timestamp/],
  ])('explains %s with %j', (fields, record, error) => {
    expect(mapped(fields, record).errors).toEqual([expect.stringMatching(error)]);
  });

  it.each([
    ['01/02/2024 10:00', 'dateOrder: dmy', '2024-02-01T10:00Z'],
    ['1/2/24 12:05:09 AM', 'dateOrder: mdy', '2024-01-02T00:05:09Z'],
    ['2/13/2024 1:05 PM', '', '2024-02-13T13:05Z'],
    ['13-02-2024', '', '2024-02-13T00:00Z'],
    ['1.2.2024 10.00.30', 'timezone: Europe/Helsinki', '2024-02-01T08:00:30Z'],
    ['Thu, 01 Feb 2024 10:00:00 +0200', '', '2024-02-01T08:00Z'],
    ['February 1, 2024 10:00', '', '2024-02-01T10:00Z'],
    ['20240201T100000Z', '', '2024-02-01T10:00Z'],
  ])('reads the date %s', (x, setting, iso) => {
    expect(mapped('time: x', { x }, setting).times).toEqual([Date.parse(iso)]);
  });

  it('reads decimal commas when told to', () => {
    expect(mapped('speed: x', { x: '12,5' }, 'decimal: ","').records[0].speed).toBe(12.5);
  });

  it.each([
    ['fields: { vehicle: a, speed: { from: b, unit: km } }', /speed.unit cannot be "km"/],
    ['fields: { vehicle: a, lat: b }', /fields.lon is missing/],
    ['fields: { speed: b }', /fields.vehicle is missing/],
    ['fields: { time: a }, profile: hfp', /cannot go with a profile/],
    ['fields: { fuel: a }, profile: gtfs-rt', /cannot go with the gtfs-rt profile/],
    ['format: protobuf', /proto is missing/],
    ['profile: ovms', /needs topics/],
  ])('refuses %s', (source, error) => {
    expect(() => sourceOf(`type: http, ${source}`)).toThrow(error);
  });

  it('knows which sources go by arrival time', () => {
    const sources = [
      '',
      'fields: { vehicle: a }',
      'profile: ovms',
      'time: t',
      'fields: { vehicle: a, time: t }',
      'profile: hfp',
    ];
    const answers = sources.map((keys) => usesArrivalTime(sourceOf(`type: mqtt, topic: a, ${keys}`)));
    expect(answers).toEqual([true, true, true, false, false, false]);
  });
});
