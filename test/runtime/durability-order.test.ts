/** Whatever is not synced is only in memory, so a copy of a folder is what a power cut would leave. */
import { cpSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { connectAsync } from 'mqtt';
import { expect, onTestFinished, test, vi } from 'vitest';
import { disk } from '../../src/storage/disk.js';
import { readLines, start } from '../support/runtime.js';
import { freePort, scratch, until } from '../support/scratch.js';
import { counter, oneService } from '../support/services.js';

/** Writes to the paths that match `held` wait until it is unset. */
function slowDisk() {
  const state = { held: undefined as RegExp | undefined };
  const { open } = disk;
  const spy = vi.spyOn(disk, 'open').mockImplementation(async (path, flags) => {
    const file = await open(path, flags);
    const write = (bytes: Buffer, at: number) => until(() => !state.held?.test(path)).then(() => file.write(bytes, at));
    return { ...file, write };
  });
  onTestFinished(() => spy.mockRestore());
  return state;
}

async function gateway(service: string, settings = '', syncInterval = '5s') {
  const port = await freePort();
  const workflow = `storage: { syncInterval: ${syncInterval} }\nbroker: { port: ${port} }\n${oneService(`{ type: mqtt, topic: 'fleet/{vehicle}'${settings} }`)}`;
  const folder = scratch({ 'workflow.yaml': workflow, 'count.ts': service });
  const boot = async (at = folder) => {
    const running = await start(at, { workers: 1 });
    const device = await connectAsync(`mqtt://127.0.0.1:${port}`, { reconnectPeriod: 0 });
    onTestFinished(() => device.endAsync(true));
    return { ...running, publish: (fix = {}) => device.publishAsync('fleet/bus', JSON.stringify(fix)) };
  };
  return { folder, boot };
}

function afterPowerCut(folder: string) {
  const copy = scratch();
  cpSync(folder, copy, { recursive: true, filter: (path) => !path.endsWith('.sock') });
  return copy;
}

const filesIn = (folder: string) =>
  readdirSync(folder, { recursive: true }).map((name) => {
    const { size, mtimeMs } = statSync(join(folder, name));
    return [name, size, mtimeMs];
  });
const results = (folder: string) => readLines(folder).map(({ n, version }) => `${n} by ${version}`);

test('a message is processed before its sync, and nothing that it causes leaves until then', async () => {
  const slow = slowDisk();
  const { folder, boot } = await gateway(counter(1));
  const { publish, workflow, settled } = await boot();
  slow.held = /journal/;
  await publish();
  await until(() => workflow.state('count', 'bus').catch(() => false));
  await sleep(300);
  expect([results(folder), workflow.status().sinks[0].pending]).toEqual([[], 0]);
  slow.held = undefined;
  await settled();
  expect(results(folder)).toEqual(['1 by 1']);
});

test.each([
  ['before its cursor is saved', /outboxes/],
  ['after its cursor is saved', /outboxes.*log$/],
])('output that left with no sync of its outbox stands through a power cut %s, and an edit', async (_, held) => {
  const slow = slowDisk();
  const { folder, boot } = await gateway(counter(1));
  const first = await boot();
  const cursor = join(folder, 'data/workflows/workflow/outboxes');
  const saved = () =>
    readdirSync(cursor)
      .filter((name) => name.startsWith('out'))
      .map((name) => readFileSync(join(cursor, name, 'cursor.json'), 'utf8'))
      .join();
  await until(() => filesIn(cursor).some(([name]) => /^out.*cursor\.json$/.test(name)));
  // A quiet journal syncs at once, ahead of the output.
  await first.publish();
  await until(() => saved().includes('"delivered":1'));
  slow.held = held;
  await first.publish();
  await until(() => results(folder).length === 2);
  if (!held.test('outboxes/cursor.json')) await until(() => saved().includes('"through"'));
  const copy = afterPowerCut(folder);
  slow.held = undefined;
  await first.runtime.stop();

  writeFileSync(join(copy, 'count.ts'), counter(2));
  const second = await boot(copy);
  await second.publish();
  await until(() => results(copy).length >= 3);
  await second.runtime.stop();
  expect(results(copy)).toEqual(['1 by 1', '2 by 1', '3 by 2']);
  expect((await boot(copy)).workflow.status().sinks[0]).toMatchObject({ out: 3, pending: 0 });
});

test('the output of a service that reads the clock waits for its outbox', async () => {
  const slow = slowDisk();
  const { folder, boot } = await gateway(counter(1, '', 'map((total) => ({ ...total, at: Date.now() }))'));
  const { publish, workflow, settled } = await boot();
  await publish();
  await until(() => results(folder).length === 1);
  slow.held = /outboxes.*log$/;
  await publish();
  await until(() => workflow.status().sinks[0].pending === 1);
  await sleep(300);
  expect(results(folder)).toEqual(['1 by 1']);
  slow.held = undefined;
  await settled();
  expect(results(folder)).toEqual(['1 by 1', '2 by 1']);
});

test('an idle workflow writes nothing, and its silence is no outage', async () => {
  const service = `import { keyedProcess } from 'contraflow';
    export default { key: (fix) => fix.vehicle, pipeline: (fixes$) => fixes$.pipe(keyedProcess('last', {
      onRecord(fix, context) {
        context.emit({ unheard: context.time - (context.state ?? context.time) - context.listened(context.state ?? context.time, context.time) });
        context.state = context.time;
      },
    })) };`;
  const { folder, boot } = await gateway(service, ', idleTimeout: 3s', '200ms');
  const { publish } = await boot();
  await publish();
  await until(() => readLines(folder).length === 1);
  // The message's tick has its sync within the interval.
  await sleep(2500);
  const before = filesIn(join(folder, 'data'));
  await sleep(6000);
  expect(filesIn(join(folder, 'data'))).toEqual(before);
  await publish();
  await until(() => readLines(folder).length === 2);
  expect(readLines(folder)[1].unheard).toBeLessThan(1000);
});
