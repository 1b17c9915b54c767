import { mkdirSync, readFileSync, rmdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { connectAsync } from 'mqtt';
import { expect, onTestFinished, test } from 'vitest';
import { metricsOf, prometheusText } from '../../src/api/metrics.js';
import { startRun } from '../support/cli.js';
import { ndjson, readLines, runToEnd, start } from '../support/runtime.js';
import { freePort, scratch, until } from '../support/scratch.js';
import { counter, oneService } from '../support/services.js';

type Running = Awaited<ReturnType<typeof start>>;
const options = { workers: 1 };
const PADDING = 'x'.repeat(1000);
const range = (length: number, from = 0) => Array.from({ length }, (_, at) => from + at);
const fixes = (count: number, from = 0) => range(count, from).map((index) => ({ vehicle: 'bus', index, PADDING }));
const storeOf = ({ workflow }: Running, kind: string) =>
  workflow.status().storage.stores.find((store) => store.kind === kind) ?? expect.fail(`no ${kind}`);

function project(storage: string, source?: string, more = '') {
  const workflow = `storage: { ${storage} }\n${more}${oneService(source)}`;
  return scratch({ 'workflow.yaml': workflow, 'count.ts': counter(1), 'v2.ts': counter(2) });
}

/** A folder in the place of the sink's file. Returns the way to end the outage. */
function breakSink(folder: string) {
  mkdirSync(join(folder, 'out.ndjson'));
  return () => rmdirSync(join(folder, 'out.ndjson'));
}

/** Sends so many in all, and tries again whatever is refused. */
async function offer({ send }: Running, count: number) {
  for (let sent = 0; sent < count; sent += 10)
    await until(() =>
      send(fixes(10, sent))
        .then(Boolean, () => true)
        .then((refused) => !refused),
    );
}

test('a full outbox and journal push back, let a change and a stop through, and lose nothing', async () => {
  const folder = project('journal: 100kB, outbox: 64kB');
  const mend = breakSink(folder);
  const first = await start(folder, options);
  let sent = 0;
  await until(async () => {
    await first.send(fixes(10, sent)).then(
      () => (sent += 10),
      (error) => expect(error.code).toBe('UNAVAILABLE'),
    );
    return first.workflow.status().storage.problems.length === 2 && first.workflow.status().backlog > 50;
  });
  expect(storeOf(first, 'journal').bytes).toBeLessThan(120_000);
  expect(await first.workflow.deploy('count', { file: join(folder, 'v2.ts') })).toMatchObject({ applied: true });
  await first.runtime.stop();

  const second = await start(folder, options);
  const file = join(folder, 'workflow.yaml');
  writeFileSync(file, readFileSync(file, 'utf8').replace('100kB', '1 MB'));
  expect((await second.workflow.apply({ file })).summary).toContain('storage: new journal budget');
  await second.send(fixes(10, sent));
  mend();
  await second.settled();
  expect(readLines(folder).map(({ index, n }) => [index, n])).toEqual(range(sent + 10).map((at) => [at, at + 1]));
});

test('an outbox that drops its oldest keeps the newest, and counts the rest across a restart', async () => {
  const folder = project('outbox: { size: 64kB, whenFull: drop-oldest }');
  const mend = breakSink(folder);
  const first = await start(folder, options);
  await offer(first, 300);
  await first.runtime.stop();
  mend();
  const second = await start(folder, options);
  await second.settled();
  const { dropped } = storeOf(second, 'outbox');
  expect(dropped).toBeGreaterThan(0);
  expect(readLines(folder).map(({ index }) => index)).toEqual(range(300 - dropped, dropped));
  expect(second.workflow.status().sinks[0]).toMatchObject({ out: 300 - dropped, pending: 0 });
  expect(prometheusText(metricsOf(second.runtime.status().workflows))).toContain(
    `store="outbox",node="out"} ${dropped}\n`,
  );
});

test('messages dropped from the journal stay dropped, and counted, after a kill', async () => {
  const folder = project('journal: { size: 100kB, whenFull: drop-oldest }, outbox: 64kB');
  const mend = breakSink(folder);
  const run = await startRun([join(folder, 'workflow.yaml')], { dataDir: 'data', args: ['--workers', '1'] });
  for (let sent = 0; sent < 500; sent += 10) {
    const body = JSON.stringify(fixes(10, sent));
    await until(async () => (await run.request('/ingest/workflow/in', { method: 'POST', body })).status === 202);
  }
  await run.kill();
  mend();
  const again = await start(folder, options);
  await again.settled();
  const lines = readLines(folder);
  const { dropped } = storeOf(again, 'journal');
  expect(dropped).toBeGreaterThan(0);
  expect(lines.map(({ n }) => n)).toEqual(range(500 - dropped, 1));
  expect(lines.map(({ index }) => index)).toEqual([...new Set(lines.map(({ index }) => index))].sort((a, b) => a - b));
  expect(lines.at(-1).index).toBe(499);
  expect(again.workflow.status().sources[0]).toMatchObject({ in: 500 - dropped, pending: 0 });
});

test('a file far larger than the journal is read whole, even if the journal may drop', async () => {
  const folder = project(
    'journal: { size: 64kB, whenFull: drop-oldest }, outbox: 64kB',
    '{ type: file, path: in.ndjson }',
  );
  writeFileSync(join(folder, 'in.ndjson'), ndjson(fixes(2000)));
  await runToEnd(folder, options);
  expect(readLines(folder).map(({ index }) => index)).toEqual(range(2000));
});

async function overMqtt(storage: string) {
  const port = await freePort();
  const folder = project(storage, '{ type: mqtt, topic: fleet }', `broker: { port: ${port} }`);
  const connect = async () => {
    const running = await start(folder, options);
    const client = await connectAsync(`mqtt://127.0.0.1:${port}`, { reconnectPeriod: 0 });
    onTestFinished(() => client.endAsync());
    const progress = { acknowledged: 0 };
    const publish = (payloads: string[]) =>
      Promise.all(
        range(20).map(async () => {
          for (let next = payloads.shift(); next !== undefined; next = payloads.shift()) {
            await client.publishAsync('fleet', next, { qos: 1 });
            progress.acknowledged++;
          }
        }),
      );
    return { ...running, publish, progress };
  };
  return { folder, connect };
}

test('a burst far larger than every budget waits unacknowledged for a slow sink, and all of it arrives', async () => {
  const { folder, connect } = await overMqtt('journal: 64kB, outbox: 64kB');
  const mend = breakSink(folder);
  const running = await connect();
  const published = running.publish(fixes(1000).map((fix) => JSON.stringify(fix)));
  await until(() => running.workflow.status().storage.problems.length === 2);
  expect(running.progress.acknowledged).toBeLessThan(400);
  mend();
  await published;
  await running.settled();
  expect(readLines(folder).map(({ index }) => index)).toEqual(range(1000));
});

test("more undecodable messages than the sender's window and the dead letters' budget stop nothing", async () => {
  const { folder, connect } = await overMqtt('deadLetters: 64kB');
  const running = await connect();
  const { workflow } = running;
  await running.publish([...range(500).map(() => `{${PADDING}`), '{"vehicle":"bus"}']);
  await running.settled();
  expect(readLines(folder)).toHaveLength(1);
  const { total, letters } = await workflow.deadLetters({ limit: 1000 });
  const { dropped } = storeOf(running, 'dead-letters');
  expect(dropped).toBeGreaterThan(0);
  expect(letters.map(({ number }) => number)).toEqual(range(500 - dropped, dropped + 1));
  expect(await workflow.purgeDeadLetters()).toEqual({ purged: total });
  expect(storeOf(running, 'dead-letters').bytes).toBeLessThan(100);
  await running.publish(['{']);
  await running.settled();
  expect((await workflow.deadLetters()).letters.map(({ number }) => number)).toEqual([501]);
});

test('the command line shows dead letters that push back, ingest answers 503, and a purge ends it', async () => {
  const folder = project('journal: 64kB, deadLetters: { size: 64kB, whenFull: push-back }');
  const run = await startRun([join(folder, 'workflow.yaml')], { args: ['--workers', '1'] });
  const post = () =>
    run.request('/ingest/workflow/in', { method: 'POST', body: JSON.stringify(range(10).map(() => ({ PADDING }))) });
  await until(
    async () => (await post()).status === 503 && (await run.status()).workflows[0].storage.problems.length === 2,
  );
  const refused = await until(async () => [await post()].find(({ status }) => status === 503));
  expect(refused.headers.get('retry-after')).toBe('1');
  expect((await run.cli(['status'])).stdout).toContain('storage: the dead letters are at the budget of 64kB');
  expect((await run.cli(['dead-letters', 'purge', '--all'])).stdout).toMatch(/^Deleted \d+ dead letters/);
  await until(async () => (await post()).status === 202);
});

test('code beyond the budget for bundles is refused', async () => {
  const folder = project('bundles: 64kB');
  writeFileSync(join(folder, 'v2.ts'), counter(2, '', `map((fix) => ({ ...fix, table: '${PADDING.repeat(70)}' }))`));
  const { workflow } = await start(folder, options);
  await expect(workflow.deploy('count', { file: join(folder, 'v2.ts') })).rejects.toThrow('over the budget of 64kB');
  expect(workflow.status().services[0].version).toBe('1');
});
