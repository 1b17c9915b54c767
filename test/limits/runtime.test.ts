import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Writable } from 'node:stream';
import { expect, it } from 'vitest';
import { metricsOf, prometheusText } from '../../src/api/metrics.js';
import { groupOf } from '../../src/base/key-groups.js';
import { context } from '../sources/support.js';
import { createStdoutSink } from '../support/connectors.js';
import { readLines, start } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';

const SERVICE = `import { defineService, keyedProcess } from 'contraflow';
export default defineService({
  key: (record) => record.key,
  pipeline: (records$) => records$.pipe(keyedProcess('last', {
    onRecord(record, context) {
      if (record.skip) return context.skip(record.skip);
      const before = context.state;
      context.state = record.forget ? undefined : record;
      context.emit({ key: record.key, before, minusZero: Object.is(before?.n, -0) });
    },
  })),
});`;

const workflowOf = (service: object) =>
  JSON.stringify({
    sources: { in: { type: 'http' } },
    services: { keep: { from: 'in', module: './keep.ts', ...service } },
    sinks: { out: { from: 'keep', type: 'file', path: 'out.ndjson' } },
  });
const folderOf = (service: object) => scratch({ 'keep.ts': SERVICE, 'workflow.yaml': workflowOf(service) });

it.each([1, 4])('maxKeys refuses the same records at %i replicas, across a restart', async (replicas) => {
  const records = Array.from({ length: 3000 }, (_, n) => ({ key: `k${(n * n) % 997}`, forget: n % 7 === 0 }));
  const groups = Array.from({ length: 128 }, () => new Set());
  const admitted = records.filter(({ key, forget }) => {
    const held = groups[groupOf(key)];
    if (!held.has(key) && held.size === 2) return false;
    return forget ? [held.delete(key)] : held.add(key);
  });
  const folder = folderOf({ replicas, maxKeys: 256 });
  const first = await start(folder);
  await first.send(records.slice(0, 1500));
  await first.settled();
  await first.runtime.stop();
  const { send, settled, service, workflow } = await start(folder);
  await send(records.slice(1500));
  await settled();
  expect(readLines(folder).map(({ key }) => key)).toEqual(admitted.map(({ key }) => key));
  const refused = records.length - admitted.length;
  expect(service('keep').deadLetters).toEqual({ 'max-keys': refused });

  writeFileSync(join(folder, 'workflow.yaml'), workflowOf({ replicas, maxKeys: 100_000 }));
  await workflow.apply({ file: join(folder, 'workflow.yaml') });
  expect((await workflow.retryDeadLetters()).retried).toBe(refused);
  await settled();
  expect(readLines(folder)).toHaveLength(records.length);
});

it('keeps odd keys, values and skip reasons across workers and a restart', async () => {
  const names = ['__proto__', 'constructor', 'toString', 'a"\n\u001b[2J\u009b'];
  const lines = names.map(
    (name) => `{"key":${JSON.stringify(name)},"__proto__":{"a":1},"constructor":"\\ud800","n":-0}`,
  );
  const skips = names.map((skip) => ({ key: skip, skip }));
  const folder = folderOf({ replicas: 4 });
  const first = await start(folder);
  await first.send([...lines, ...skips]);
  await first.settled();
  await first.runtime.stop();
  const { send, settled, service, runtime } = await start(folder);
  await send([...lines, ...skips, { key: 'k'.repeat(4097) }]);
  await settled();

  const again = readFileSync(join(folder, 'out.ndjson'), 'utf8').split('\n').slice(names.length, -1);
  const expected = (line, at) =>
    `{"key":${JSON.stringify(names[at])},"before":${line.replace('-0', '0')},"minusZero":true}`;
  expect(again).toEqual(lines.map(expected));
  expect(Object.entries(service('keep').skipped).sort()).toEqual(names.map((name) => [name, 2]).sort());
  expect(service('keep').deadLetters).toEqual({ error: 1 });
  const metrics = prometheusText(metricsOf(runtime.status().workflows));
  expect(metrics).toContain('reason="__proto__"} 2');
  for (const line of metrics.trim().split('\n')) expect(line).toMatch(/^(# |contraflow_)\P{Cc}+$/u);

  await send(Array.from({ length: 1000 }, (_, n) => ({ key: n, skip: `${n}${'x'.repeat(500)}` })));
  await settled();
  const { skipped } = service('keep');
  expect(Object.keys(skipped).length).toBeLessThanOrEqual(201);
  expect(Object.values(skipped).reduce((sum, count) => sum + count)).toBe(1008);
});

it('escapes control characters that the stdout sink writes to a terminal', async () => {
  let shown = '';
  const terminal = new Writable({
    write(chunk, _encoding, done) {
      shown += chunk;
      done();
    },
  });
  const sink = createStdoutSink({}, context, Object.assign(terminal, { isTTY: true }));
  await sink.open();
  await sink.write([{ payload: Buffer.from('"\u009b2J\u202e"') }]);
  expect(shown).toBe('"\\u009b2J\\u202e"\n');
});
