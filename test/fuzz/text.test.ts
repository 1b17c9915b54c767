import { parse } from 'csv-parse/sync';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { captureFramer } from '../../src/formats/capture.js';
import { readRow } from '../../src/formats/csv/rows.js';
import { frameAll } from '../../src/formats/framer.js';
import { timestampReader } from '../../src/formats/time/timestamp.js';

const runs = { seed: 5, numRuns: 1000 };
const textOf = (...units: string[]) => fc.string({ unit: fc.constantFrom(...units) });
const instant = fc.integer({ min: Date.UTC(1974, 0), max: Date.UTC(2099, 0) });

describe('CSV rows', () => {
  function rowsOf(text: string, delimiter: string) {
    const bytes = Buffer.from(text);
    const rows = [];
    for (let at = 0; at < bytes.length; ) {
      const { end, cells } = readRow(bytes, at, true, delimiter);
      expect(end).toBeGreaterThan(at);
      rows.push(cells);
      at = end;
    }
    return rows;
  }
  const delimiters = fc.constantFrom(',', ';', '\t', '|');

  it('are those that csv-parse reads', () => {
    const cell = fc.tuple(textOf('a', 'ö', '1', ' ', ',', ';', '\t', '|', '"', '\n'), fc.boolean());
    const table = fc.array(fc.array(cell, { minLength: 1, maxLength: 4 }), { maxLength: 4 });
    const property = fc.property(table, delimiters, fc.constantFrom('\n', '\r\n'), (rows, delimiter, ending) => {
      const written = ([text, always]) =>
        always || /["\n]/.test(text) || text.includes(delimiter) ? `"${text.replaceAll('"', '""')}"` : text;
      // A row of nothing but delimiters and quotes counts as empty, so each has some text.
      const content = rows.map((row) => [...row.map(written), 'z'].join(delimiter) + ending).join('');
      const expected = parse(content, { delimiter, relax_column_count: true, record_delimiter: ending });
      expect(rowsOf(content, delimiter)).toEqual(expected.map((row) => row.map((text) => text.trim())));
    });
    fc.assert(property, runs);
  });

  it('go on after garbage', () => {
    const property = fc.property(textOf('a', ' ', ',', '\t', '"', '\n', '\r', '\0'), delimiters, (junk, delimiter) => {
      expect(rowsOf(`${junk}\nx${delimiter}y\n`, delimiter).at(-1)).toEqual(['x', 'y']);
    });
    fc.assert(property, runs);
  });
});

describe('capture lines', () => {
  it('give back the time, topic and payload that were written', () => {
    const topic = textOf('a', '/', 'ö', ' ', '+').map((middle) => `t${middle}t`);
    const payload = fc.oneof(fc.dictionary(fc.string(), fc.jsonValue()), fc.array(fc.jsonValue())).map(JSON.stringify);
    const property = fc.property(instant, topic, payload, fc.boolean(), (time, name, json, asEpoch) => {
      const stamp = asEpoch ? (time / 1000).toFixed(3) : new Date(time).toISOString();
      const [message] = frameAll(captureFramer, Buffer.from(`${stamp} ${name} ${json}\r\n`));
      expect([message.arrival, String(message.topic), String(message.payload)]).toEqual([time, name, json]);
    });
    fc.assert(property, { ...runs, numRuns: 500 });
  });

  it('are each a message or a fault, whatever they hold', () => {
    const line = textOf('1700000000', ' ', '\t', '{', '[', ']', 'a', '\ufeff', '\0', '2026-01-01', '-');
    const property = fc.property(fc.array(line), (lines) => {
      const messages = frameAll(captureFramer, Buffer.from(lines.join('\n')));
      expect(messages).toHaveLength(lines.filter((text) => /[^ \t]/.test(text)).length);
      for (const { fault, arrival, topic } of messages) {
        if (fault === undefined) expect([Number.isInteger(arrival), topic.length > 0]).toEqual([true, true]);
      }
    });
    fc.assert(property, runs);
  });
});

describe('timestamps', () => {
  const read = timestampReader();
  const two = (value: number) => String(value).padStart(2, '0');

  it('give back the instant in every notation', () => {
    const property = fc.property(instant, fc.integer({ min: -720, max: 840 }), (time, minutes) => {
      const size = Math.abs(minutes);
      const zone = `${minutes < 0 ? '-' : '+'}${two(Math.floor(size / 60))}:${two(size % 60)}`;
      const local = new Date(time + minutes * 60_000).toISOString().replace('Z', zone);
      const compact = local.slice(0, 19).replace(/[-:]/g, '') + local.slice(19);
      const epochs = [time / 1000, time, time * 1000, `${time}`, `${time}000000`, BigInt(time) * 1_000_000n];
      for (const form of [local, local.replace('T', ' '), compact, ...epochs]) expect(read(form), `${form}`).toBe(time);
      expect(read(new Date(time).toUTCString())).toBe(time - (time % 1000));
    });
    fc.assert(property, { ...runs, numRuns: 1000 });
  });

  it.each(['Europe/Helsinki', 'America/St_Johns', 'Australia/Lord_Howe'])(
    'read the clocks of %s as Intl does',
    (timeZone) => {
      const clock = new Intl.DateTimeFormat('sv-SE', { timeZone, dateStyle: 'short', timeStyle: 'medium' });
      const readThere = timestampReader(timeZone);
      // Hours around the days on which these zones change their clocks.
      const days = fc.constantFrom(
        ...['03-08', '03-29', '04-04', '10-03', '10-25', '11-01'].map((day) => Date.parse(`2026-${day}`)),
      );
      const time = fc.oneof(
        instant,
        fc.tuple(days, fc.nat(86_400)).map(([day, seconds]) => day + seconds * 1000),
      );
      fc.assert(
        fc.property(time, (at) => void expect(clock.format(readThere(clock.format(at)))).toBe(clock.format(at))),
        { ...runs, numRuns: 500 },
      );
    },
  );

  it('are a real instant or nothing, whatever the text', () => {
    const readLocal = timestampReader('Europe/Helsinki', 'dmy');
    const junk = textOf('2026', '02', '29', '31', '0', '99', '-', '/', '.', ':', 'T', ' ', 'Z', '+', 'e', 'pm', 'Feb');
    const property = fc.property(fc.oneof(junk, fc.anything({ withBigInt: true, withDate: true })), (value) => {
      const time = readLocal(value);
      if (time !== undefined) expect(new Date(time).getTime()).toBe(time + 0);
    });
    fc.assert(property, runs);
  });

  it('are refused if the calendar lacks the day', () => {
    const property = fc.property(fc.integer({ min: 1900, max: 2400 }), fc.nat(14), fc.nat(33), (year, month, day) => {
      const date = new Date(Date.UTC(year, month - 1, day));
      const exists = date.getUTCMonth() === month - 1 && date.getUTCDate() === day;
      expect(read(`${year}-${two(month)}-${two(day)}`)).toBe(exists ? date.getTime() : undefined);
    });
    fc.assert(property, runs);
  });
});
