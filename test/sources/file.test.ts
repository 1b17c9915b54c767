import { appendFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { pack } from 'msgpackr';
import { describe, expect, it } from 'vitest';
import { CsvFramer } from '../../src/formats/csv/framer.js';
import { jsonFramer } from '../../src/formats/json.js';
import { msgpackFramer } from '../../src/formats/msgpack.js';
import { BlockCutter, readCapture, START } from '../../src/sources/file/blocks.js';
import { createFileSource } from '../support/connectors.js';
import { scratch } from '../support/scratch.js';
import { context, decode, messagesOf, readBlocks, readFile } from './support.js';

const file = (content) => join(scratch({ data: content }), 'data');
const read = (format, content) => readFile(file(content), { format });
const rows = (count, from = 0) =>
  Array.from({ length: count }, (_, i) => ({ n: from + i, note: `é${'x'.repeat(150)}` }));
const plain = (blocks) => blocks.map((b) => [b.position, b.messages.map((m) => [m.line, m.fault, `${m.payload}`])]);
const writers = {
  ndjson: (list) => list.map((row) => `${JSON.stringify(row)}\n`).join(''),
  json: (list) => JSON.stringify(list, null, 2),
  csv: (list) => `n,note\n${list.map((row) => `${row.n},${row.note}\n`).join('')}`,
  capture: (list) => list.map((row) => `2026-01-01T00:00:00Z a/b c ${JSON.stringify(row)}\n`).join(''),
  msgpack: (list) => Buffer.concat(list.map((row) => pack(row))),
};

describe.each(Object.keys(writers))('a %s file', (format) => {
  const write = writers[format];

  it.each([false, true])('resumes exactly after every block (gzip: %s)', async (zipped) => {
    const path = file(zipped ? gzipSync(write(rows(2500))) : write(rows(2500)));
    const blocks = await readBlocks(path, format);
    expect(blocks.map((block) => block.messages.length)).toEqual([1000, 1000, 500]);
    expect(decode({ format }, messagesOf(blocks)).records).toEqual(rows(2500));
    for (const [index, { position }] of blocks.entries()) {
      expect(plain(await readBlocks(path, format, position))).toEqual(plain(blocks.slice(index + 1)));
    }
  });

  it('goes on when it has grown, and starts again when it was replaced', async () => {
    const path = file(write(rows(3)));
    const [{ position }] = await readBlocks(path, format);
    const resumed = async (list) => {
      writeFileSync(path, write(list));
      return decode({ format }, messagesOf(await readBlocks(path, format, position))).records;
    };
    expect(await resumed(rows(5))).toEqual(rows(2, 3));
    expect(await resumed(rows(5, 1))).toEqual(rows(5, 1));
    expect(await resumed(rows(2))).toEqual(rows(2));
  });

  it('may be empty', async () => expect(await readBlocks(file(''), format)).toEqual([]));

  it.skipIf(format === 'msgpack')('reads the same however it was saved', async () => {
    const text = write(rows(3));
    const utf16 = Buffer.from(`\ufeff${text}`, 'utf16le');
    const endings = ['\r\n', '\r', '\n\n \n'].map((ending) => text.replaceAll('\n', ending));
    for (const variant of [...endings, `\ufeff${text}`, text.trim(), utf16, Buffer.from(utf16).swap16()]) {
      expect(await read(format, variant)).toMatchObject({ records: rows(3), dead: [] });
    }
  });
});

describe('broken input', () => {
  it.each(['ndjson', 'json'])('costs one dead letter for each bad %s line', async (format) => {
    const { records, dead } = await read(format, '{"a":1}\n{"a":\n\n{"a":2}\n[INFO] up\n{"a":"x\n{"a":3}\n{"a":4,');
    expect(records).toEqual([{ a: 1 }, { a: 2 }, { a: 3 }]);
    expect(dead.map(({ line }) => line)).toEqual([2, 5, 6, 8]);
  });

  it('keeps the sound items of a JSON array', async () => {
    const { records, dead } = await read('json', '[\n{"a":"}],"},\n{"a":1,\n{"a":2},\n{"a":oops},\n{"a":3},\n{"a"');
    expect(records).toEqual([{ a: '}],' }, { a: 2 }, { a: 3 }]);
    expect(dead.map(({ line }) => line)).toEqual([3, 5, 7]);
  });

  it('gives the line of a record that is too long', async () => {
    const { dead } = await read('csv', `a,b\n1,2\n${'x'.repeat(17 * 2 ** 20)}\n3,4\n`);
    expect(dead).toEqual([{ line: 3, reason: 'The record is larger than the limit of 16 MiB' }]);
  });

  it('delivers what a cut gzip file holds, then fails', async () => {
    const zipped = gzipSync(writers.ndjson(rows(2500)));
    const path = file(zipped.subarray(0, -8));
    const blocks = [];
    const reading = async () => {
      for await (const block of createFileSource({ path, format: 'ndjson' }, context).read()) blocks.push(block);
    };
    await expect(reading()).rejects.toThrow(/gzip data is damaged or cut short/);
    expect(messagesOf(blocks)).toHaveLength(2500);
    appendFileSync(path, zipped.subarray(-8));
    expect(await readBlocks(path, 'ndjson', blocks.at(-1).position)).toEqual([]);
  });

  it('names a file that cannot be read', async () => {
    const path = join(scratch(), 'absent.csv');
    const failure = { code: 'SOURCE_FAILED', message: `${path}: The file does not exist` };
    await expect(readBlocks(path, 'csv')).rejects.toMatchObject(failure);
    await expect(readBlocks(scratch(), 'csv')).rejects.toThrow(/a folder/);
    await expect(readBlocks(file('{"a":1}'), 'msgpack')).rejects.toThrow(/looks like text/);
  });
});

describe('CSV', () => {
  it('types cells, and keeps ids as text', async () => {
    const { records } = await read('csv', 'a,b,c,d,e,f,g,h\n007,-1.5,,12E3,TRUE,89358011234567890123,"4",1e-7\n');
    expect(records).toEqual([{ a: '007', b: -1.5, d: '12E3', e: true, f: '89358011234567890123', g: 4, h: 1e-7 }]);
  });

  it('reads quoted cells, and loses only the line of a broken row', async () => {
    const text = 'a,b\n1,"x, ""y""\r\nz"\n2,"stray\n3,5" nail\n4\n5,x,y\n6,"ok"\n7,"open';
    const { records, dead } = await read('csv', text);
    expect(records.map(({ a, b }) => `${a}:${b}`)).toEqual(['1:x, "y"\nz', '3:5" nail', '6:ok']);
    expect(dead.map(({ line }) => line)).toEqual([4, 6, 7, 9]);
    expect(dead[1].reason).toBe('The row has 1 cell, but the first row has 2');
  });

  it.each([
    'id;lat\nä;60,5\n;\n',
    'sep=;\nid;lat\nä;60.5',
    'id\tlat\nä\t60.5\nid\tlat\n',
    ' id , lat ,\n"ä", 60.5\n',
    Buffer.from('id,lat\nä,60.5', 'latin1'),
  ])('reads the dialect of %j', async (text) => {
    expect(await read('csv', text)).toMatchObject({ records: [{ id: 'ä', lat: 60.5 }], dead: [] });
  });

  it('loses no column to a repeated name, and no row to a missing header', async () => {
    expect((await read('csv', 'a,a,\n1,2,3')).records).toEqual([{ a: 1, a_1: 2, 2: 3 }]);
    expect((await read('csv', 'a  b,c,c\n1,2,3\na  b,c,c')).records).toEqual([{ 'a b': 1, c: 2, c_2: 3 }]);
    expect((await read('csv', 'bus,60.5')).records).toEqual([{ 0: 'bus', 1: 60.5 }]);
  });
});

it('reads a capture, with its receive times and its faults', async () => {
  const items = [];
  for await (const item of readCapture(file('1767268800.25 a/b c {"x": {}}\nnonsense\n1767268801 s 4 5\nnow a {}'))) {
    items.push(item);
  }
  expect(items).toEqual([
    { time: 1767268800250, topic: 'a/b c', payload: Buffer.from('{"x": {}}'), line: 1 },
    { fault: expect.stringContaining('TIME TOPIC PAYLOAD'), line: 2 },
    { time: 1767268801000, topic: 's', payload: Buffer.from('4 5'), line: 3 },
    { fault: expect.stringContaining('"now"'), line: 4 },
  ]);
});

describe('framing', () => {
  const cut = (framer, bytes, size) => {
    const cutter = new BlockCutter(framer, true, START);
    const blocks = [];
    for (let at = 0; at < bytes.length; at += size) blocks.push(...cutter.push(bytes.subarray(at, at + size), false));
    return [...blocks, ...cutter.push(Buffer.alloc(0), true), ...cutter.flush()];
  };

  it('does not depend on where chunks end, even in garbage', () => {
    const garbage = fc.string({ unit: fc.constantFrom(...'{}[]",:\\\n a1'), maxLength: 60, size: 'max' });
    const property = fc.property(garbage, fc.integer({ min: 1, max: 7 }), (text, size) => {
      for (const [framer, start] of [
        [jsonFramer, ''],
        [jsonFramer, '['],
        [new CsvFramer({ header: true }), 'a,b\n'],
        // Past the lines that the layout is taken from.
        [new CsvFramer({ header: false }), `1,2${'\n'.repeat(199)}`],
      ]) {
        const bytes = Buffer.from(start + text);
        expect(plain(cut(framer, bytes, size))).toEqual(plain(cut(framer, bytes, 1000)));
      }
    });
    fc.assert(property, { seed: 1, numRuns: 500 });
  });

  it('finds every item of a JSON or MessagePack array', () => {
    const large = [Buffer.alloc(300), 'x'.repeat(70_000), new Date(1), new Date(-1), 2n ** 60n, Array(20).fill(-300)];
    const property = fc.property(fc.array(fc.jsonValue()), fc.nat(2), (values, indent) => {
      const texts = messagesOf(cut(jsonFramer, Buffer.from(JSON.stringify(values, null, indent)), 5));
      expect(JSON.stringify(texts.map(({ payload }) => JSON.parse(payload)))).toBe(JSON.stringify(values));
      const all = [...values, ...large];
      const packed = messagesOf(cut(msgpackFramer, pack(all), 9001)).map(({ payload }) => payload.toString('hex'));
      expect(packed).toEqual(all.map((value) => pack(value).toString('hex')));
    });
    fc.assert(property, { seed: 2, numRuns: 60 });
  });
});
