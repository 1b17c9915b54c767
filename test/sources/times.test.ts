import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { createFileSource } from '../support/connectors.js';
import { scratch } from '../support/scratch.js';
import { drive, read, sourceOf } from './feed-support.js';
import { context, decode } from './support.js';

/** Wednesday 2026-03-04T08:00:03Z. Numbers in this file were worked out with Python's datetime. */
const TIME = 1_772_611_203_000;
const MINUTE = TIME - 3000;
const MIDNIGHT = 1_772_582_400_000;

/** The time or the error, which must be the same for the source's `time` and for that under `fields`. */
function timeOf(record: object, field = 't', settings = ''): number | string {
  const plain = read(`type: http, time: ${field}, ${settings}`, '', record);
  const mapped = read(`type: http, fields: { vehicle: { value: a }, time: ${field} }, ${settings}`, '', record);
  expect(mapped.times).toEqual(plain.times);
  expect(mapped.errors.map((error) => error.split(' holds ')[1])).toEqual(
    plain.errors.map((error) => error.split(' holds ')[1]),
  );
  return plain.times[0] ?? plain.errors[0];
}

async function csv(text: string, settings: string) {
  const spec = sourceOf(`type: file, path: "${join(scratch({ 'a.csv': text }), 'a.csv')}", ${settings}`);
  const messages = [];
  for await (const block of createFileSource(spec, context).read(undefined)) messages.push(...block.messages);
  return decode(spec, messages);
}

describe('dates as text', () => {
  it.each([
    ['JavaScript', 'Wed Mar 04 2026 09:00:03 GMT+0100 (Central European Standard Time)'],
    ['JavaScript in German', 'Wed Mar 04 2026 09:00:03 GMT+0100 (Mitteleuropäische Normalzeit)'],
    ['Intl', 'March 4, 2026 at 1:30:03\u202fPM GMT+5:30'],
    ['Temporal', '2026-03-04T09:00:03+01:00[Europe/Paris][u-ca=iso8601]'],
    ['java.util.Date', 'Wed Mar 04 09:00:03 CET 2026'],
    ['java.util.Date with an offset', 'Wed Mar 04 11:00:03 GMT+03:00 2026'],
    ['ZonedDateTime', '2026-03-04T09:00:03+01:00[Europe/Paris]'],
    ['ZonedDateTime in UTC', '2026-03-04T08:00:03Z[UTC]'],
    ['a zone with no offset', '2026-03-04T09:00:03[Europe/Paris]'],
    ['Gson', 'Mar 4, 2026, 8:00:03 AM'],
    ['Python', '2026-03-04 08:00:03.000412+00:00'],
    ["Python's logging", '2026-03-04 08:00:03,000'],
    ['Go', '2026-03-04 09:00:03.000000123 +0100 CET m=+0.000012345'],
    ['Go in UTC', '2026-03-04 08:00:03 +0000 UTC'],
    ['Go in a nameless zone', '2026-03-04 05:00:03 -0300 -03'],
    ['Go in China', '2026-03-04 16:00:03 +0800 CST'],
    ['RFC 850', 'Wednesday, 04-Mar-26 08:00:03 UTC'],
    ['.NET', 'Wednesday, March 4, 2026 8:00:03 AM'],
    ['.NET in German', '04.03.2026 09:00:03 +01:00'],
    ['.NET JSON', '/Date(1772611203000+0100)/'],
    ['.NET JSON in a CSV file', '\\/Date(1772611203000)\\/'],
    ["PHP's log", '[04-Mar-2026 03:00:03 America/New_York]'],
    ['Ruby', '2026-03-04 09:00:03 +0100'],
    ['Rails', 'Wed, 04 Mar 2026 09:00:03.000000000 CET +01:00'],
    ['PostgreSQL', '2026-03-04 13:30:03+05:30'],
    ["PostgreSQL's own style", 'Wed Mar 04 00:00:03.00 2026 PST'],
    ['Oracle', '04-MAR-26 08.00.03.000000 AM'],
    ['SQL Server', 'Mar  4 2026  8:00:03:000AM'],
    ['SAS', '04MAR2026:08:00:03'],
    ['asctime', 'Wed Mar  4 08:00:03 2026\n'],
    ['date', 'Wed Mar  4 03:00:03 AM EST 2026'],
    ['date in Britain', 'Wed  4 Mar 08:00:03 GMT 2026'],
    ['date with the year first', 'Wed 04 Mar 2026 07:00:03 PM AEDT'],
    ['git', 'Wed Mar 4 09:00:03 2026 +0100'],
    ['RFC 2822', 'Wed, 4 Mar 2026 00:00:03 -0800 (PST)'],
    ['Apache', '[04/Mar/2026:09:00:03 +0100]'],
    ["Apache's error log", '[Wed Mar 04 08:00:03.000123 2026]'],
    ['Exif', '2026:03:04 08:00:03'],
    ["a file's name", '2026-03-04_08-00-03'],
    ['a compact name', '20260304_080003'],
    ['FIX', '20260304-08:00:03'],
    ['LDAP', '20260304080003Z'],
    ['the clock first', '08:00:03 04.03.2026'],
    ['prose', '4th March 2026, 8:00:03 a.m.'],
    ['pasted text', '\u200e2026-03-04 08:00:03\u00a0'],
  ])('%s: %j', (_name, t) => expect(timeOf({ t })).toBe(TIME));

  it.each([
    ['Wed Mar 04 16:00:03 CST 2026', 'timezone: Asia/Shanghai', TIME],
    ['Wed Mar 04 02:00:03 CST 2026', 'timezone: America/Chicago', TIME],
    ['Wed Mar 04 13:30:03 IST 2026', 'timezone: Asia/Kolkata', TIME],
    ['Wed Mar 04 16:00:03 PST 2026', 'timezone: Asia/Manila', TIME],
    ['Wed Mar 04 13:45:03 NPT 2026', 'timezone: Asia/Kathmandu', TIME],
    ['Wed Mar 04 09:00:03 CET 2026', 'timezone: Asia/Tokyo', TIME],
    ['Sun Nov 01 01:30:00 CST 2026', 'timezone: America/Chicago', Date.UTC(2026, 10, 1, 7, 30)],
    ['3/4/2026 9:00:03 AM +01:00', 'dateOrder: mdy', TIME],
    ['26/03/04,10:00:03', 'dateOrder: ymd, timezone: Europe/Helsinki', TIME],
    ['31/12/99', 'dateOrder: dmy', Date.UTC(1999, 11, 31)],
  ])('%s with %s', (t, settings, time) => expect(timeOf({ t }, 't', settings)).toBe(time));

  it.each([
    ['Wed Mar 04 16:00:03 CST 2026', /is in CST, as several zones are called; set timezone/],
    ['2026-03-04 13:45:03 NPT', /NPT, which is not known; set timezone/],
    ['2026-03-04 08:00:03 Europe/Atlantis', /time zone that does not exist/],
    ['2026-03-04 08:00:03 or so', /is no timestamp/],
    ['Mon Feb 30 08:00:03 2026', /is no timestamp/],
    ['04/03/2569 08:00', /dateOrder/],
    ['2569-03-04 08:00', /would be in the year 2569/],
    ['1899-12-30 08:00:03', /would be in the year 1899/],
    ['08:00:03', /is no timestamp/],
  ])('explains %s', (t, cause) => expect(timeOf({ t })).toMatch(cause));

  it("gives syslog's date the latest year that is not ahead of its arrival, which is on 15 January 2027", () => {
    expect(timeOf({ t: 'Mar  4 08:00:03' })).toBe(TIME);
    expect(timeOf({ t: 'Jan 15 08:00:00' })).toBe(Date.UTC(2027, 0, 15, 8));
  });

  it("asks a file for syslog's year", async () => {
    const text = 't,n\nMar  4 08:00:03,1\n';
    expect((await csv(text, 'time: t')).dead[0].reason).toContain(
      'has no year; give it one, as in time: { from: t, year',
    );
    expect((await csv(text, 'time: { from: t, year: 2026 }')).times).toEqual([TIME]);
  });
});

describe('dates as numbers', () => {
  it.each([
    [46085.333368, TIME],
    [46085.33337, TIME],
    [46085.3333680556, TIME],
    [46085.33337094907, TIME + 250],
    [46085.333333, MINUTE],
    [46085.5, MIDNIGHT + 43_200_000],
    [20260304, MIDNIGHT],
    [202603040800, MINUTE],
    [20260304080003, TIME],
    [20260304080003.25, TIME + 250],
    [1772611203, TIME],
  ])('reads %d as a number, as text and with a decimal comma', (t, time) => {
    for (const form of [t, `${t}`, `${t}`.replace('.', ',')]) expect(timeOf({ t: form })).toBe(time);
  });

  it.each([
    ['20260304080003250', TIME + 250],
    ['1772611203250000000', TIME + 250],
    ['639082080030000000', TIME],
    ['134170848030000000', TIME],
  ])('reads %s, which no double holds', (digits, time) => {
    expect(read('type: http, time: t', '', Buffer.from(`{"t":${digits}}`)).times).toEqual([time]);
  });

  it.each([
    [46085.375035, 'timezone: Europe/Paris', TIME],
    [20260304090003, 'timezone: Europe/Paris', TIME],
    [1772611203, 'timezone: Europe/Paris', TIME],
    [260304080003, 'dateOrder: ymd', TIME],
    ['040326080003', 'dateOrder: dmy', TIME],
    [4032026, 'dateOrder: dmy', MIDNIGHT],
    [20260304, 'dateOrder: dmy', MIDNIGHT],
    [20122026, 'dateOrder: dmy', Date.UTC(2026, 11, 20)],
  ])('reads %s with %s', (t, settings, time) => expect(timeOf({ t }, 't', settings)).toBe(time));

  it.each([
    [0, /would be in 1970\. If it is an uptime.*time: \{ from: t, unit: s \}, and add epoch/],
    [3600.5, /would be in 1970/],
    [86_400_000, /would be in 1972/],
    [46085, /spreadsheet's date or a count of seconds; write time: \{ from: t, unit: serial \}/],
    [825_926_403, /would be in 1996/],
    [3_981_600_003, /would be in 2096/],
    [260304080003, /would be in 1978.*set dateOrder/],
    [20260230080003, /would be in 2612/],
    [-5, /is no epoch time/],
  ])('does not guess what %d counts', (t, cause) => expect(timeOf({ t })).toMatch(cause));

  it.each([
    [0, 'unit: s', 0],
    [1000, 'unit: ms', 1000],
    [46085, 'unit: serial', MIDNIGHT],
    ['46085,5', 'unit: Excel', MIDNIGHT + 43_200_000],
    [825_926_403, 'unit: s, epoch: 2000-01-01', TIME],
    [3_981_600_003, 'unit: s, epoch: 1900-01-01', TIME],
    [1_456_646_421, 'unit: s, epoch: gps', TIME],
    [3000, 'unit: ms, epoch: "2026-03-04T09:00+01:00"', TIME],
  ])('reads %s with %s', (t, keys, time) => expect(timeOf({ t }, `{ from: t, ${keys} }`)).toBe(time));

  it('names a unit that puts the time centuries off', () => {
    expect(timeOf({ t: TIME }, '{ from: t, unit: s }')).toMatch(/would be in the year 58141; check its unit, s/);
  });

  it("blames a device's clock where a profile leaves nothing to set", () => {
    const { errors } = read('type: mqtt, profile: owntracks', 'o/a/b', { _type: 'location', tst: 17, lat: 1, lon: 1 });
    expect(errors[0]).toMatch(/would be in 1970; the device's clock may not be set$/);
  });

  it('reads midnight in a column of serial numbers, but not in one of whole numbers', async () => {
    const { times } = await csv('t;n\n46084,999988;1\n46085;2\n', 'time: t');
    expect(times).toEqual([MIDNIGHT - 1000, MIDNIGHT]);
    expect((await csv('t,n\n46084,1\n46085,2\n', 'time: t, decimal: "."')).dead).toHaveLength(2);
  });

  it('lets the test kit make times up', async () => {
    const driver = await drive('type: http, fields: { vehicle: id, time: t }');
    await driver.send(
      'in',
      [0, 1000, 40_000].map((t) => ({ id: 'a', t })),
    );
    expect(driver.output('in').map(({ time }) => time)).toEqual([0, 1_000_000, 40_000_000]);
  });
});

describe('a date and a clock', () => {
  it.each([
    ['2026-03-04', '08:00:03', ''],
    ['4.3.2026', '9:00:03', 'timezone: Europe/Paris'],
    ['3/4/2026 12:00:00 AM', '8:00:03 AM', 'dateOrder: mdy'],
    ['2026-03-04T00:00:00.000Z', '1899-12-30 08:00:03', ''],
    ['4 Mar 2026', '09:00:03+01:00', ''],
    [20260304, 80003, ''],
    ['040326', '080003.00', 'dateOrder: dmy'],
    [46085, 0.333368, ''],
    ['46085', '0,375035', 'timezone: Europe/Paris'],
  ])('reads %s with %s', (d, c, settings) => expect(timeOf({ d, c }, '[d, c]', settings)).toBe(TIME));

  it.each([
    [28803, 's', TIME],
    [800, 'hhmm', MINUTE],
    [3, 'hhmmss', MIDNIGHT + 3000],
  ])('reads the clock %d in %s', (c, unit, time) => {
    expect(timeOf({ d: '2026-03-04', c }, `{ from: [d, c], unit: ${unit} }`)).toBe(time);
  });

  it.each([
    [
      { d: '2026-03-04', c: 1230 },
      /holds "2026-03-04" and 1230.*several ways; write time: \{ from: \[d, c\], unit: hhmmss/,
    ],
    [{ d: '04/03/2026', c: '08:00' }, /set dateOrder/],
    [{ d: '2026-03-04', c: '25:00' }, /is no timestamp/],
    [{ d: '2026-03-04' }, /no time field "c"/],
  ])('explains %j', (record, cause) => expect(timeOf(record, '[d, c]')).toMatch(cause));

  it.each(['time: [date, clock]', 'fields: { vehicle: id, time: [date, clock] }'])(
    'checks the header for %s',
    async (keys) => {
      expect((await csv('id,Date,Clock\na,2026-03-04,08:00:03\n', keys)).times).toEqual([TIME]);
      await expect(csv('id,date,clok\na,2026-03-04,08:00:03\n', keys)).rejects.toThrow(
        /time names the column "clock".*"clok"/,
      );
    },
  );

  it.each([
    ['time: [a, b, c]', /needs two entries/],
    ['time: { from: a, epoch: gps }', /epoch applies only to a count/],
    ['time: { from: a, unit: s, epoch: 2026-02-30 }', /epoch cannot be "2026-02-30"/],
    ['time: { from: a, unit: hhmm }', /needs a date too/],
    ['time: { from: [a, b], unit: us }', /is the clock's/],
  ])('refuses %s', (keys, error) => expect(() => sourceOf(`type: http, ${keys}`)).toThrow(error));
});
