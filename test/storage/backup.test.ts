import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { backupStopped, restoreBackup } from '../../src/app/runtime.js';
import { startReceiver } from '../compatibility/receiver.mjs';
import { cli, readRecords, startRun } from '../support/cli.js';
import { readLines, start } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';
import { counter, oneService } from '../support/services.js';

const files = {
  'workflow.yaml': oneService(),
  'count.ts': counter(1, '', 'map(({ padding, ...total }) => total)'),
};
const VEHICLES = 10;
const fixes = (from, count, padding = '') =>
  Array.from({ length: count }, (_, n) => ({ vehicle: `bus-${(from + n) % VEHICLES}`, index: from + n, padding }));

test('backups taken under load, across checkpoints, trims and a swap, continue with exact counts', async () => {
  const folder = scratch({ ...files, 'next.ts': counter(2, '', 'map(({ padding, ...total }) => total)') });
  const { workflow, send, settled, runtime } = await start(folder, { workers: 1, tuning: { checkpointMs: 10 } });
  let acknowledged = 0;
  let sending = true;
  const load = (async () => {
    for (; sending; acknowledged += VEHICLES) await send(fixes(acknowledged, VEHICLES, 'x'.repeat(10_000)));
  })();
  const oldest = () => readdirSync(join(folder, 'data/workflows/workflow/journal')).sort()[0];
  const taken = [];
  for (let round = 0; round < 3; round++) {
    const swap = round === 1 && workflow.deploy('count', { file: join(folder, 'next.ts') }, { trial: false });
    const least = acknowledged;
    const stream = await workflow.backupStream();
    const most = acknowledged + VEHICLES;
    // It is read only once the workflow has deleted what it needs.
    const pinned = oldest();
    await until(() => oldest() > pinned);
    taken.push({ least, most, bytes: await buffer(stream) });
    await swap;
  }
  sending = false;
  await load;
  await settled();
  await runtime.stop();
  const original = readLines(folder);

  for (const { least, most, bytes } of taken) {
    const copy = scratch({ ...files, backup: bytes });
    await restoreBackup(join(copy, 'backup'), { dataDir: join(copy, 'data') });
    const restored = await start(copy, { workers: 1 });
    await restored.settled();
    const held = restored.workflow.status().sources[0].in;
    expect(held).toBeGreaterThanOrEqual(least);
    expect(held).toBeLessThanOrEqual(most);
    await restored.send(fixes(held, VEHICLES));
    await until(() => readLines(copy).at(-1)?.index === held + VEHICLES - 1);
    const lines = readLines(copy);
    const first = lines[0].index;
    expect(lines.map(({ index, n }) => [index, n])).toEqual(
      fixes(first, held + VEHICLES - first).map(({ index }) => [index, Math.floor(index / VEHICLES) + 1]),
    );
    expect(lines.slice(0, -VEHICLES)).toEqual(original.slice(first, held));
    expect(restored.workflow.status().sinks[0].in).toBe(held + VEHICLES);
    await restored.runtime.stop();
  }
});

test('the commands back up a running and a killed process, which no other process may join', async () => {
  const cwd = scratch(files);
  const run = await startRun([join(cwd, 'workflow.yaml')]);
  await run.ingest('workflow', 'in', fixes(0, 20));
  const [second, saved, overOther] = await Promise.all([
    cli(['run', 'workflow.yaml', '--port', '0'], { cwd }),
    run.cli(['backup', 'live']),
    run.cli(['backup', 'count.ts']),
  ]);
  expect(second).toMatchObject({ code: 1, stderr: expect.stringContaining(`in use by process ${run.child.pid}`) });
  expect(saved).toMatchObject({ code: 0, stdout: expect.stringContaining('Saved workflow to live') });
  expect(overOther.stderr).toContain('count.ts: exists, and is not a backup');
  expect((await cli(['backup', 'live'], { cwd })).code).toBe(0);
  expect(statSync(join(cwd, 'live')).mode & 0o777).toBe(0o600);
  expect((await fetch(`${run.url}/api/v1/backup`, { method: 'POST' })).status).toBe(401);

  await run.ingest('workflow', 'in', fixes(20, 10));
  await run.kill();
  expect((await cli(['backup', 'cold'], { cwd })).code).toBe(0);
  expect((await cli(['restore', 'live'], { cwd })).stderr).toContain('already holds the workflow "workflow"');
  expect((await cli(['restore', 'cold', '--data-dir', 'copy'], { cwd })).stdout).toContain('takes over');
  const copy = await startRun([join(cwd, 'workflow.yaml')], { dataDir: 'copy' });
  await copy.ingest('workflow', 'in', fixes(30, 10));
  await copy.waitFor(() => readRecords(join(cwd, 'out.ndjson')).length >= 40);
  expect(readRecords(join(cwd, 'out.ndjson')).map(({ index, n }) => [index, n])).toEqual(
    fixes(0, 40).map(({ index }) => [index, Math.floor(index / VEHICLES) + 1]),
  );
});

test('a damaged backup is refused and leaves nothing; a sound one keeps its sessions unless told not to', async () => {
  const folder = scratch(files);
  const { runtime, send } = await start(folder, { workers: 1 });
  await send(fixes(0, 20));
  await runtime.stop();
  const [file, bad, dataDir] = ['backup', 'bad', 'copy'].map((name) => join(folder, name));
  await backupStopped(file, { dataDir: join(folder, 'data') });
  const bytes = readFileSync(file);
  const flipped = (at) => Buffer.from(bytes).fill(bytes[at] ^ 2, at, at + 1);
  const places = [
    0,
    4,
    8,
    bytes.length - 16,
    bytes.length - 1,
    ...fc.sample(fc.nat(bytes.length - 1), { seed: 5, numRuns: 40 }),
  ];
  for (const content of [
    ...places.flatMap((at) => [flipped(at), bytes.subarray(0, at)]),
    Buffer.concat([bytes, bytes]),
  ]) {
    writeFileSync(bad, content);
    await expect(restoreBackup(bad, { dataDir })).rejects.toMatchObject({
      code: 'STORAGE_CORRUPT',
      message: expect.stringContaining(bad),
    });
    expect(existsSync(dataDir)).toBe(false);
  }
  writeFileSync(bad, flipped(5));
  await expect(restoreBackup(bad, { dataDir })).rejects.toThrow('newer release');

  const instance = (name) => readFileSync(join(folder, name, 'instance.json'), 'utf8');
  expect((await restoreBackup(file, { dataDir })).sameSessions).toBe(true);
  expect(instance('copy')).toBe(instance('data'));
  expect((await restoreBackup(file, { dataDir: join(folder, 'trial'), newSessions: true })).sameSessions).toBe(false);
  expect(instance('trial')).not.toBe(instance('data'));
});

test('a restored copy repeats the ids of undelivered records, and gives new records ids that the original never gave', async () => {
  const receiver = await startReceiver(() => (down ? 503 : 200));
  onTestFinished(receiver.close);
  let down = true;
  const project = {
    'workflow.yaml': `sources: { in: { type: http } }
sinks: { out: { from: in, type: http, url: "http://${receiver.env.RECEIVER}/weights", envelope: true } }`,
  };
  const carryOn = async ({ send, runtime }, name: string) => {
    down = false;
    await send([{ name }]);
    await until(() => receiver.weights.at(-1)?.record.name === name);
    await runtime.stop();
  };
  const original = await start(scratch(project), { workers: 1 });
  await original.send([{ name: 'waiting' }]);
  const backup = await buffer(await original.workflow.backupStream());
  await carryOn(original, 'original');
  for (const name of ['first copy', 'second copy']) {
    const copy = scratch({ ...project, backup });
    await restoreBackup(join(copy, 'backup'), { dataDir: join(copy, 'data') });
    await carryOn(await start(copy, { workers: 1 }), name);
  }
  const byId = new Map(receiver.weights.map(({ id, record }) => [id, record.name]));
  expect([...byId.values()]).toEqual(['waiting', 'original', 'first copy', 'second copy']);
  expect(receiver.weights.filter(({ record }) => record.name === 'waiting')).toHaveLength(3);
});
