import '../../src/app/connectors.js';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { loadWorkflow } from '../../src/runtime/load/load-workflow.js';
import { scratch } from '../support/scratch.js';

async function load({ from = 'a', params = '{}' }, files = {}) {
  const workflow = `sources:
  in: { type: http }
services:
  a: { from: in, module: a.ts }
  b:
    from: ${from}
    module: a.ts
    params: ${params}
sinks:
  out: { from: b, type: stdout }
`;
  const folder = scratch({ 'workflow.yaml': workflow, 'a.ts': '', ...files });
  return (await loadWorkflow(join(folder, 'workflow.yaml'))).spec.services.b;
}

test('an edge names a side output or renames its input', async () => {
  const { from } = await load({ from: '[a, a.late, { node: in, as: raw }, { node: a.overflow, as: spill }]' });
  expect(from).toEqual([
    { node: 'a' },
    { node: 'a', output: 'late' },
    { node: 'in', as: 'raw' },
    { node: 'a', output: 'overflow', as: 'spill' },
  ]);
});

test.each([
  ['in.late', /:6:5: .*"in" is a source, and only services have side outputs/],
  ['[a.late, { node: a.late, as: x }]', /reads "a.late" twice/],
  ['a.late.x', /SERVICE.OUTPUT/],
  ['aa.late', /Did you mean "a"/],
  ['b.late', /cycle/],
  ['{ node: a, ass: x }', /Did you mean "as"/],
  ['a, a.late', /as a list: \[a, a.late\]/],
])('from: %s is refused', async (from, message) => {
  await expect(load({ from })).rejects.toThrow(message);
});

const rows = [{ id: '007', stop: 'Töölö', km: 1.5 }];

test.each([
  ['t.json', `\ufeff${JSON.stringify(rows, null, 1).replaceAll('\n', '\r\n')}`],
  ['t.YAML', '- id: "007"\r\n  stop: Töölö\r\n  km: 1.5\r\n'],
  ['t.csv', '\ufeffid,stop,km\r\n007,Töölö,1.5\r\n\r\n'],
  ['t.csv', Buffer.from('id;stop;km\n007;Töölö;1,5', 'latin1')],
  ['t.txt', Buffer.from('\ufeffid\tstop\tkm\r\n007\tTöölö\t1.5\r\n', 'utf16le')],
])('$$file reads %s (%#) at any depth', async (name, content) => {
  const { params } = await load({ params: `{ deep: [{$file: ./${name}}] }` }, { [name]: content });
  expect(params).toEqual({ deep: [rows] });
});

test.each([
  ['t.csv', 'toll,note\n5 \x80,\x93A\x94\n'],
  ['t.json', '[{"toll":"5 \x80","note":"\x93A\x94"}]'],
  ['t.yaml', '- { toll: 5 \x80, note: \x93A\x94 }'],
])('$$file reads %s in Windows-1252', async (name, text) => {
  const { params } = await load({ params: `{ t: {$file: ./${name}} }` }, { [name]: Buffer.from(text, 'latin1') });
  expect(params).toEqual({ t: [{ toll: '5 €', note: '“A”' }] });
});

test.each([
  ['t.json', '[{"id":1790000000000000001,"n":2}]'],
  ['t.yaml', '- { id: 1790000000000000001, n: 2 }'],
])('$$file keeps a long id in %s exact, as a feed does', async (name, text) => {
  const { params } = await load({ params: `{ t: {$file: ./${name}} }` }, { [name]: text });
  expect(params).toEqual({ t: [{ id: '1790000000000000001', n: 2 }] });
});

test('a file can hold all of the params', async () => {
  expect((await load({ params: '{ $file: p.yaml }' }, { 'p.yaml': 'limit: 5' })).params).toEqual({ limit: 5 });
});

test.each([
  [
    'zone.json',
    { 'zones.json': '{}' },
    /workflow.yaml:8:\d+: the data file .* does not exist\s+Did you mean "zones.json"/,
  ],
  ['t.json', { 't.json': '{\n"a": 1\n"b": 2}' }, /t.json:3: bad JSON/],
  ['t.json', { 't.json': '{\n"first": 1,\n"b": oops,\n"another": 2}' }, /t.json:3: bad JSON/],
  ['t.json', { 't.json': '[\n1,\n' }, /t.json:2: bad JSON/],
  ['t.yaml', { 't.yaml': 'a: 1\na: 2' }, /t.yaml:2: bad YAML/],
  ['t.csv', { 't.csv': 'a,b\r\nä,2\r\n1,2,3\r\n' }, /t.csv:3: The row has 3 cells/],
  ['t.csv', { 't.csv': '\n' }, /t.csv: the file is empty/],
  ['t.kml', { 't.kml': '<kml/>' }, /workflow.yaml:8:\d+: .*ending in .json/],
  ['t.json, b: 1', { 't.json': '1' }, /stands alone/],
  ['[x]', {}, /takes a path/],
])('a bad data file (%#) is named with its line', async (name, files, message) => {
  await expect(load({ params: `{ t: { $file: ${name} } }` }, files)).rejects.toThrow(message);
});
