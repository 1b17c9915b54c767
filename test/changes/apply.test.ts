import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { connectAsync } from 'mqtt';
import { expect, it, onTestFinished } from 'vitest';
import { readLines, start } from '../support/runtime.js';
import { freePort, scratch, until } from '../support/scratch.js';
import { counter, oneService } from '../support/services.js';

async function running(text: string, files: Record<string, string> = {}) {
  const folder = scratch({ 'workflow.yaml': text, 'count.ts': counter(1), ...files });
  const run = await start(folder);
  const file = join(folder, 'workflow.yaml');
  const apply = (edited: string, options = {}) => {
    writeFileSync(file, edited);
    return run.workflow.apply({ file }, options);
  };
  return { ...run, folder, apply };
}

async function serve(listener: RequestListener) {
  const server = createServer(listener).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  return (server.address() as AddressInfo).port;
}

it('applies several edits as one revision, which a restart neither undoes nor repeats', async () => {
  const { workflow, runtime, folder, apply, send, settled } = await running(oneService(), { 'v2.ts': counter(2) });
  await send([{ vehicle: 'a' }]);
  await settled();
  expect(await apply(oneService())).toMatchObject({ applied: false, revision: 1, summary: [] });
  await expect(apply(`name: other${oneService()}`)).rejects.toThrow('is for the workflow "other"');

  const edited = `
sources: { in: { type: http }, more: { type: http } }
services:
  count: { from: [in, more], module: v2.ts, replicas: 2 }
sinks:
  next: { from: [count], type: file, path: next.ndjson }`;
  const dry = await apply(edited, { dryRun: true });
  expect(dry.effects).toContain('count: the state of 1 key carries over');
  expect(dry.summary).toEqual([
    'add source more',
    'service count: version 1 -> 2; reads in -> in, more; replicas auto -> 2',
    'remove sink out',
    'add sink next, reading count',
  ]);
  expect(await apply(edited)).toMatchObject({ applied: true, revision: 2, summary: dry.summary });
  await send([{ vehicle: 'a' }], 'more');
  await settled();
  await workflow.rollback('count');
  await runtime.stop();

  const again = await start(folder);
  expect(again.workflow.status().revision).toBe(3);
  await again.send([{ vehicle: 'a' }]);
  await again.settled();
  expect(readLines(folder, 'next.ndjson')).toMatchObject([
    { n: 2, version: '2' },
    { n: 3, version: '1' },
  ]);
});

it('moves the embedded broker, and puts the old plan back if it cannot listen', async () => {
  const [first, second, taken] = [await freePort(), await freePort(), await serve(() => {})];
  const on = (port: number, module = 'count.ts') =>
    `broker: { port: ${port} }${oneService('{ type: mqtt, topic: fixes }').replace('count.ts', module)}`;
  const { folder, apply } = await running(on(first), { 'v2.ts': counter(2) });
  const publish = async (port: number) => {
    const before = readLines(folder).length;
    const client = await connectAsync(`mqtt://127.0.0.1:${port}`, { reconnectPeriod: 0 });
    await client.publishAsync('fixes', '{"vehicle":"a"}', { qos: 1 });
    await client.endAsync();
    return until(() => readLines(folder)[before]);
  };
  await publish(first);
  await expect(apply(on(taken, 'v2.ts'))).rejects.toThrow(/port is in use.*previous plan is running again/s);
  await expect(apply(on(taken), { resetState: ['count'] })).rejects.toThrow('cannot listen');
  expect(await publish(first)).toMatchObject({ n: 2, version: '1' });
  await apply(on(second));
  expect(await publish(second)).toMatchObject({ n: 3 });
});

it('sends the waiting records of a failing sink to its new endpoint, and shows no secret', async () => {
  const received: unknown[] = [];
  let refusals = 0;
  const failing = await serve((_request, response) => {
    refusals++;
    response.writeHead(503).end();
  });
  const working = await serve(async (request, response) => {
    received.push(...((await json(request)) as unknown[]));
    response.end();
  });
  const to = (port: number, token: string) => `
sources: { in: { type: http } }
services:
  count: { from: in, module: count.ts, params: { token: ${token} } }
sinks:
  out: { from: count, type: http, url: "http://127.0.0.1:${port}/?k=${token}", headers: { Authorization: ${token} } }`;
  const picky = "params: (given) => { if (given.token.endsWith('bad')) throw new Error('not ' + given.token); }";
  const { workflow, apply, send, settled } = await running(to(failing, 'hunter-one'), {
    'count.ts': counter(1, picky),
  });
  await send([{ vehicle: 'a' }, { vehicle: 'a' }]);
  await until(() => refusals > 0);

  await expect(apply(to(working, 'hunter-bad'))).rejects.toThrow('count.ts');
  const result = await apply(to(working, 'hunter-two'));
  await settled();
  expect(received).toMatchObject([{ n: 1 }, { n: 2 }]);
  expect(result.summary).toEqual(['service count: new params', 'sink out: new url; new headers']);
  const history = await workflow.history();
  expect(history.find(({ outcome }) => outcome === 'refused').reason).toContain('not ***');
  expect(JSON.stringify([result, history])).not.toContain('hunter');
});
