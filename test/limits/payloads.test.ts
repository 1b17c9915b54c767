import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import protobuf from 'protobufjs';
import { describe, expect, it } from 'vitest';
import * as limits from '../../src/base/limits.js';
import { compileService } from '../../src/runtime/modules/compile.js';
import { splitIngestBody } from '../../src/sources/http.js';
import { decode, readFile } from '../sources/support.js';
import { scratch } from '../support/scratch.js';

const hex = (text: string) => Buffer.from(text, 'hex');
const one = (spec, payload) => decode({ type: 'http', ...spec }, [{ payload }]);

const { root } = protobuf.parse(
  'syntax = "proto3"; message Node { Node next = 1; map<string, int32> tags = 2; repeated Leaf all = 3; } message Leaf {}',
);
const proto = { format: 'protobuf', schema: { types: root.toJSON(), message: 'Node' } };
function nestedProto(depth: number) {
  const writer = protobuf.Writer.create();
  for (let level = 1; level < depth; level++) writer.uint32(10).fork();
  for (let level = 1; level < depth; level++) writer.ldelim();
  return writer.finish();
}

describe.each([
  ['JSON', {}, (depth) => `${'['.repeat(depth)}1${']'.repeat(depth)}`],
  ['MessagePack', { format: 'msgpack' }, (depth) => hex(`${'91'.repeat(depth)}01`)],
  ['protobuf', proto, nestedProto],
])('nested %s', (_name, spec, nested) => {
  it('is read to 100 levels', () => expect(one(spec, nested(100)).records).toHaveLength(1));
  it.each([102, 20_000])('is a dead letter at %i', (depth) => {
    expect(one(spec, nested(depth)).dead[0].reason).toMatch(/limit of 100 levels/);
  });
});

it.each([
  ['ddffffffff', /claims more than is there/],
  ['dfffffffff01', /claims more than is there/],
  ['dbffffffff61', /claims more than is there/],
  ['c6ffffffff', /claims more than is there/],
  ['d6690000000191d67000000001', /extension 105/],
  ['91c1', /reserved byte/],
  ['0101', /more bytes follow/],
])('refuses the MessagePack %s', (bytes, cause) => {
  expect(one({ format: 'msgpack' }, hex(bytes)).dead[0].reason).toMatch(cause);
});

it('counts values before it builds them', () => {
  const list = Buffer.concat([hex('dd00300000'), Buffer.alloc(0x300000, 0x80)]);
  expect(one({ format: 'msgpack' }, list).dead[0].reason).toMatch(/limit of 2,000,000 values/);
  expect(one(proto, Buffer.alloc(4_000_002, hex('1a00'))).dead[0].reason).toMatch(/limit of 2,000,000 values/);
  expect(one(proto, Buffer.alloc(2_400_000, hex('1a00'))).records[0].all).toHaveLength(1_200_000);
  expect(one({}, `[${'0,'.repeat(2_000_000)}0]`).dead[0].reason).toMatch(/limit of 2,000,000 values/);
});

it('loses only the deep item of an array, and only the torn lines of NDJSON', () => {
  const deep = `${'{"a":['.repeat(5000)}1${']}'.repeat(5000)}`;
  const read = (body) => decode({ type: 'http' }, splitIngestBody(Buffer.from(body), { format: 'json' }));
  expect(read(`[1,${deep},2]`)).toMatchObject({ records: [1, 2], dead: [{ reason: limits.TOO_DEEP }] });
  expect(read(`1\n${'{"a":[\n'.repeat(5000)}2`).records).toEqual([1, 2]);
});

it('reads __proto__ and constructor as ordinary keys in every format', async () => {
  const json = '{"__proto__":1,"constructor":2}';
  const [first, second] = ['__proto__', 'constructor'].map((name) => Buffer.from(name).toString('hex'));
  const csv = join(scratch({ data: '__proto__,constructor\n1,2\n' }), 'data');
  const values = [
    one({}, json).records[0],
    one({ format: 'msgpack' }, hex(`82a9${first}01ab${second}02`)).records[0],
    one(proto, hex(`120d0a09${first}1001120f0a0b${second}1002`)).records[0].tags,
    (await readFile(csv, { format: 'csv' })).records[0],
  ];
  expect(values.map((value) => JSON.stringify(value))).toEqual(Array(4).fill(json));
});

it('counts the cells of a CSV row, but not commas within one', async () => {
  const read = (data) => readFile(join(scratch({ data }), 'data'), { format: 'csv' });
  const wide = 'x,'.repeat(300_000);
  const { records, dead } = await read(`a,b\n1,2\n${wide}\n3,"${wide}"\n`);
  expect([records.map(({ a }) => a), dead]).toEqual([[1, 3], [{ line: 3, reason: limits.TOO_MANY_CELLS }]]);
  await expect(read(`${wide}\n`)).rejects.toThrow(/limit of 250,000 cells/);
});

it('refuses a bundle past the limit', async () => {
  const folder = scratch({ 'a.ts': "export { default } from './table.txt';", 'table.txt': 'x'.repeat(25 * 2 ** 20) });
  await expect(compileService({ module: join(folder, 'a.ts') })).rejects.toThrow(/a\.ts: .*limit of 24 MiB/);
});

it('states every limit in the manual', () => {
  const page = readFileSync('docs/limits.md', 'utf8');
  for (const [name, value] of Object.entries(limits)) {
    if (typeof value !== 'number') continue;
    expect(page, name).toContain(value % 2 ** 20 === 0 ? `${value / 2 ** 20} MiB` : value.toLocaleString('en'));
  }
});
