import { cpSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { connectAsync } from 'mqtt';
import { expect, it } from 'vitest';
import { ndjson, readLines, start } from '../support/runtime.js';
import { freePort, scratch, until } from '../support/scratch.js';
import { oneService } from '../support/services.js';
import { project } from './support.js';

const pass = `import { defineService } from 'contraflow';
export default defineService({ pipeline: (records$) => records$ });`;
const named = (name: string, source: string) =>
  oneService(source).replace('in:', `${name}:`).replace('[in]', `[${name}]`);

/** Every message waits in the journal until `output` is called. */
async function backlogged(text: string, files = {}) {
  let held = true;
  const run = await project(text, { 'count.ts': pass, ...files }, { tuning: { epochSize: () => (held ? 0 : 100) } });
  const output = async () => {
    held = false;
    await run.settled();
    return readLines(run.folder);
  };
  return Object.assign(run, { output });
}

async function publish(port: number, messages: [topic: string, payload: string][]) {
  const client = await connectAsync(`mqtt://127.0.0.1:${port}`, { reconnectPeriod: 0 });
  for (const [topic, payload] of messages) await client.publishAsync(topic, payload, { qos: 1 });
  await client.endAsync();
}

it('decodes each message of a backlog by the settings under which it arrived', async () => {
  const port = await freePort();
  const on = (source: string) => `broker: { port: ${port} }${oneService(source)}`;
  const run = await backlogged(on('{ type: mqtt, topic: "fleet/{vehicle}", password: not-for-plans }'));
  await publish(port, [['fleet/a', '{"n":1}']]);
  await run.apply(on('{ type: mqtt, topic: "buses/{depot}/{vehicle}", format: text }'));
  await publish(port, [['buses/north/b', 'two']]);
  await run.apply(on('{ type: http, fields: { vehicle: id, speed: { from: v, unit: km/h } } }'));
  await run.send([{ id: 'c', v: 36 }]);
  await run.apply(on('{ type: http }'));
  await run.send([{ id: 'd', v: 36 }]);
  expect(await run.output()).toEqual([
    { vehicle: 'a', n: 1 },
    { depot: 'north', vehicle: 'b', value: 'two' },
    { vehicle: 'c', speed: 10, time: expect.any(Number) },
    { id: 'd', v: 36 },
  ]);
  const plans = join(run.folder, 'data/workflows/workflow/plans');
  expect(readFileSync(join(plans, '0000000004.json'), 'utf8')).not.toContain('password');
});

it('does so when the file is edited between a crash and the restart', async () => {
  const run = await backlogged(oneService('{ type: http, fields: { vehicle: id } }'));
  await run.send([{ id: 'a', unit: 'b' }]);
  const crashed = scratch({
    'workflow.yaml': oneService('{ type: http, fields: { vehicle: unit } }'),
    'count.ts': pass,
  });
  cpSync(join(run.folder, 'data/workflows'), join(crashed, 'data/workflows'), { recursive: true });
  await run.output();

  const again = await start(crashed);
  await again.send([{ id: 'c', unit: 'd' }]);
  await again.settled();
  expect(readLines(crashed).map(({ vehicle }) => vehicle)).toEqual(['a', 'd']);
});

it('assembles the waiting parts of a profile that is replaced, and only those', async () => {
  const port = await freePort();
  const on = (source: string) => `broker: { port: ${port} }${oneService(source)}`;
  const run = await backlogged(on('{ type: http }'));
  await run.send([{ before: true }]);
  await run.apply(on('{ type: mqtt, profile: teslamate }'));
  await publish(port, [
    ['teslamate/cars/1/latitude', '60.1'],
    ['teslamate/cars/1/longitude', '24.9'],
  ]);
  await run.apply(on('{ type: http }'));
  await run.send([{ part: 'wheel' }]);
  await run.output();
  await until(() => readLines(run.folder).length >= 3);
  expect(readLines(run.folder)).toHaveLength(3);
  expect(readLines(run.folder)).toEqual(
    expect.arrayContaining([
      { before: true },
      { part: 'wheel' },
      { vehicle: '1', lat: 60.1, lon: 24.9, time: expect.any(Number) },
    ]),
  );
});

it('decodes a retried dead letter by the present settings', async () => {
  const run = await backlogged(oneService('{ type: http, fields: { vehicle: id } }'));
  await run.send([{ unit: 'a' }]);
  await run.apply(oneService('{ type: http, fields: { vehicle: unit } }'));
  expect(await run.output()).toEqual([]);
  await until(async () => (await run.workflow.retryDeadLetters()).retried === 1);
  expect(await run.output()).toMatchObject([{ vehicle: 'a' }]);
});

it('passes a backlog to the source that takes its place, and reads a renamed file only once', async () => {
  const file = '{ type: file, path: in.ndjson }';
  const withIdle = (text: string) => text.replace('sources:', 'sources:\n  idle: { type: http }');
  const run = await backlogged(withIdle(oneService(file)), { 'in.ndjson': ndjson([{ n: 1 }]) });
  await until(() => run.workflow.status().sources[1].activity === 'ended');
  await run.apply(withIdle(named('rows', file)));
  await run.apply(withIdle(named('posts', '{ type: http }')));
  expect(run.workflow.status().backlog).toBe(1);
  await run.send([{ n: 2 }], 'posts');
  await run.apply(withIdle(named('texts', '{ type: http, format: text }')));
  expect(await run.output()).toEqual([{ n: 1 }, { n: 2 }]);
  expect(run.workflow.status()).toMatchObject({ deadLetters: 0, sources: [{ pending: 0 }, { pending: 0 }] });
});

it('keeps the backlog of a removed source, for a retry once it is back', async () => {
  const both = oneService().replace('sources:', 'sources:\n  more: { type: http }').replace('[in]', '[in, more]');
  const run = await backlogged(both);
  await run.send([{ n: 1 }], 'more');
  await run.apply(oneService());
  expect(await run.output()).toEqual([]);
  const { letters } = await until(() => run.workflow.deadLetters().then((found) => found.total > 0 && found));
  expect(letters).toMatchObject([{ node: 'more', reason: 'source-removed' }]);
  expect((await run.workflow.retryDeadLetters()).left[0].why).toContain('add a source named "more"');
  await run.apply(both);
  await run.workflow.retryDeadLetters();
  expect(await run.output()).toEqual([{ n: 1 }]);
});
