import { join } from 'node:path';
import { describe, expect, it, vi } from 'vitest';
import { createFileSource } from '../support/connectors.js';
import { scratch } from '../support/scratch.js';
import { context, decode } from './support.js';

async function read(content, settings = {}) {
  const spec = { type: 'file', format: 'csv', path: join(scratch({ data: content }), 'data'), ...settings };
  const info = vi.fn();
  const source = createFileSource(spec, { ...context, log: { ...context.log, info } });
  const messages = [];
  for await (const block of source.read(undefined)) messages.push(...block.messages);
  return { ...decode({ format: spec.format }, messages), passed: info.mock.calls[0]?.[0] };
}

const CLEAN = 'id,lat,odo\nVäinö,60.17,1234.5\nb,60.171,12000\n';
const RECORDS = [
  { id: 'Väinö', lat: 60.17, odo: 1234.5 },
  { id: 'b', lat: 60.171, odo: 12000 },
];

describe('a CSV file', () => {
  it.each(
    Object.entries({
      'a BOM and CRLF': `\ufeff${CLEAN.replaceAll('\n', '\r\n')}`,
      'UTF-16 with no BOM': Buffer.from(CLEAN, 'utf16le'),
      'unseen spaces': CLEAN.replace('id', '\u200bid')
        .replace('Väinö,', 'Väinö\u00a0,\u200e')
        .replace('b,', '"b\u200b",'),
      'decimal commas': 'id;lat;odo\nVäinö;60,17;1.234,5\nb;60,171;12.000\n',
      'tabs and spaced thousands': 'id\tlat\todo\nVäinö\t60,17\t1\u00a0234,5\nb\t60,171\t12 000\n',
      'quoted decimal commas': 'id,lat,odo\nVäinö,"60,17","1234,5"\nb,"60,171",12000\n',
      'quoted thousands': 'id,lat,odo\nVäinö,60.17,"1,234.5"\nb,60.171,"12,000"\n',
      'a sep line and a title': `sep=|\nBuses, trams, vans\n${CLEAN.replaceAll(',', '|')}`,
      'padded titles': `Report,,\nExported,2026-01-01,\n,,\n${CLEAN}`,
      'a title with a semicolon': `Buses; January\n${CLEAN}`,
      'empty columns': CLEAN.replace(/^(.+?),(.+)$/gm, ',$1,,$2,'),
    }),
  )('with %s reads as a clean one', async (_name, content) => {
    const { records, dead } = await read(content);
    expect({ records, dead }).toEqual({ records: RECORDS, dead: [] });
  });

  it('accounts for rows that hold no record', async () => {
    const { records, passed } = await read(`Report\n\n${CLEAN},,\n${CLEAN}`);
    expect(records).toHaveLength(4);
    expect(passed).toMatchObject({ titleRows: 1, emptyRows: 2, repeatedHeaders: 1 });
  });

  it.each([
    ['a;60,5;1,5\nb;60,6;2,5', {}],
    ['Report\na,60.5,1.5\nb,60.6,2.5', { header: false }],
    ['a 60.5 1.5\nb 60.6 2.5', { delimiter: ' ' }],
  ])('with no header is keyed by index: %j', async (content, settings) => {
    const { records } = await read(content, settings);
    expect(records.map((record) => [record[0], record[1], record[2]])).toEqual([
      ['a', 60.5, 1.5],
      ['b', 60.6, 2.5],
    ]);
  });

  it('keeps a sparse first row of data', async () => {
    expect((await read('7,,,\n8,1,2,3\n9,1,2,3')).records).toHaveLength(3);
  });

  it('stops at a first row that may be data, until told', async () => {
    const content = '\nid,lat,239\na,60.5,1\n';
    await expect(read(content)).rejects.toThrow(/data:2: .*"lat".*"239".*header: true/);
    expect((await read(content, { header: true })).records).toEqual([{ id: 'a', lat: 60.5, 239: 1 }]);
    expect((await read(content, { header: false })).records).toHaveLength(2);
  });

  it.each([
    ['id;odo\na;1,234', 1234, 1.234],
    ['id;odo\na;1.234', 1.234, 1234],
    ['id,odo\na,"1,234"', 1234, 1.234],
  ])('does not guess the mark in %j', async (content, withPoint, withComma) => {
    const reason = expect.stringMatching(/"1[.,]234" in the column "odo".*decimal:/);
    expect((await read(content)).dead).toEqual([{ line: 2, reason }]);
    expect((await read(content, { decimal: '.' })).records[0].odo).toBe(withPoint);
    expect((await read(content, { decimal: ',' })).records[0].odo).toBe(withComma);
  });

  it('keeps lists, addresses and dates as text', async () => {
    const { records } = await read('lat,doors,ip,day,phone\n60.5,"1,2",192.168.100.200,13.01.2026,358 401 234');
    expect(records).toEqual([
      { lat: 60.5, doors: '1,2', ip: '192.168.100.200', day: '13.01.2026', phone: '358 401 234' },
    ]);
  });
});

it.each([
  ['csv', 'id\nä\x80'],
  ['ndjson', '{"id":"ä\x80"}'],
  ['json', '[{"id":"ä\x80"}]'],
  ['capture', '1767268800 a {"id":"ä\x80"}'],
])('reads %s in Windows-1252', async (format, text) => {
  expect((await read(Buffer.from(text, 'latin1'), { format })).records).toEqual([{ id: 'ä€' }]);
});

it('reads an indented array that was saved as NDJSON', async () => {
  expect(await read(JSON.stringify(RECORDS, null, 2), { format: 'ndjson' })).toMatchObject({
    records: RECORDS,
    dead: [],
  });
});
