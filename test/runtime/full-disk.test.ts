import { spawnSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, rmdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { ByteWriter } from '../../src/storage/byte-writer.js';
import { DiskCheckpoints } from '../../src/storage/checkpoints.js';
import { openDataDirectory } from '../../src/storage/data-directory.js';
import { writeOutputRecord } from '../../src/storage/output-records.js';
import { fillableDisk, noSpace } from '../support/full-disk.js';
import { readLines, start } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';
import { counter, oneService } from '../support/services.js';

const project = (workflow = oneService()) =>
  scratch({ 'workflow.yaml': workflow, 'count.ts': counter(1), 'v2.ts': counter(2) });
const bus = { vehicle: 'bus' };
const counts = (folder: string) => readLines(folder).map(({ n }) => n);
const options = { workers: 1, tuning: { checkpointMs: 50 } };
const blocked = (workflow: Awaited<ReturnType<typeof start>>['workflow']) =>
  until(() => workflow.status().storage.problems.find((problem) => /the disk is full, so/.test(problem)));

test.each([
  ['journal', 'write', 'ENOSPC'],
  ['journal', 'sync', 'ENOSPC'],
  ['outboxes.*log', 'sync', 'EDQUOT'],
  ['cursor', 'write', 'ENOSPC'],
] as const)('work resumes after %s met a failed %s (%s)', async (place, failing, code) => {
  const disk = fillableDisk(failing, code);
  const folder = project();
  const { runtime, workflow, send, settled } = await start(folder, options);
  await send([bus]);
  await settled();
  disk.full = new RegExp(place);
  let acknowledged = false;
  const held = send([bus]).then(() => {
    acknowledged = true;
  });
  expect(await blocked(workflow)).toContain(place.split('.')[0]);
  await expect(send([bus])).rejects.toMatchObject({ code: 'UNAVAILABLE' });
  await expect(workflow.scale('count', 1)).rejects.toMatchObject({ code: 'STORAGE_FAILED' });
  if (place === 'journal') expect(acknowledged).toBe(false);

  disk.full = undefined;
  await held;
  await until(() => workflow.status().storage.problems.length === 0);
  await settled();
  await runtime.stop();
  const again = await start(folder, options);
  await again.send([bus]);
  await again.settled();
  expect(counts(folder)).toEqual([1, 2, 3]);
});

test('the rows of a checkpoint that found no room are stored later', async () => {
  const folder = project();
  const { runtime, workflow, send, settled } = await start(folder, { workers: 1, tuning: { checkpointMs: 0 } });
  await send([{ vehicle: 'tram' }]);
  const commit = vi.spyOn(DiskCheckpoints.prototype, 'commit').mockRejectedValue(noSpace());
  onTestFinished(() => commit.mockRestore());
  await blocked(workflow);
  commit.mockRestore();
  await until(() => workflow.status().storage.problems.length === 0);
  await settled();
  await runtime.stop();
  const again = await start(folder, options);
  await again.send([{ vehicle: 'tram' }]);
  await again.settled();
  expect(counts(folder)).toEqual([1, 2]);
});

test('a change whose plan finds no room is refused, and works later', async () => {
  const disk = fillableDisk();
  const folder = project();
  const { workflow, send, settled } = await start(folder, options);
  const deploy = () => workflow.deploy('count', { file: join(folder, 'v2.ts') });
  disk.full = /plans/;
  await expect(deploy()).rejects.toMatchObject({ code: 'STORAGE_FAILED' });
  disk.full = undefined;
  await until(() => workflow.status().storage.problems.length === 0);
  await send([bus]);
  await settled();
  await deploy();
  await send([bus]);
  await settled();
  expect(readLines(folder).map(({ n, version }) => `${n} v${version}`)).toEqual(['1 v1', '2 v2']);
  const history = (await workflow.history()).map(({ action, outcome }) => `${action} ${outcome}`);
  expect(history).toEqual(['start applied', 'deploy refused', 'deploy applied']);
});

test('a stop gets through a full disk, and the next start finishes the work', async () => {
  const disk = fillableDisk();
  const folder = project();
  const { runtime, workflow, send } = await start(folder, options);
  disk.full = /outboxes/;
  await send([bus, bus]);
  disk.full = /./;
  await blocked(workflow);
  await runtime.stop();
  disk.full = undefined;
  await (await start(folder, options)).settled();
  expect(counts(folder)).toEqual([1, 2]);
});

function mount(folder: string, size: string) {
  return spawnSync('mount', ['-t', 'tmpfs', '-o', `size=${size}`, 'tmpfs', folder]).status === 0;
}

const probe = mkdtempSync(join(tmpdir(), 'contraflow-'));
const canMount = mount(probe, '4k') && spawnSync('umount', [probe]).status === 0;
rmdirSync(probe);

function smallDisk(folder: string) {
  const path = join(folder, 'data');
  mkdirSync(path);
  expect(mount(path, '4m')).toBe(true);
  onTestFinished(() => void spawnSync('umount', ['-l', path]));
  return {
    path,
    fill: () => expect(() => writeFileSync(join(path, 'filler'), Buffer.alloc(5e6))).toThrow('ENOSPC'),
    free: () => rmSync(join(path, 'filler')),
  };
}

test.skipIf(!canMount)('a real disk fills and empties (needs the right to mount a tmpfs)', async () => {
  const folder = project(oneService().replace('out.ndjson', 'data/out.ndjson'));
  const disk = smallDisk(folder);
  const { runtime, workflow, send, settled } = await start(folder, options);
  const fleet = Array.from({ length: 500 }, (_, index) => ({ vehicle: `bus-${index}` }));
  const taken = () =>
    send(fleet).then(
      () => true,
      (error) => expect(error.code).toBe('UNAVAILABLE') ?? false,
    );
  let rounds = 0;
  for (const waitFirst of [false, true, false]) {
    await until(async () => (await taken()) === true);
    rounds++;
    if (waitFirst) await settled();
    disk.fill();
    const held = taken();
    await until(() => workflow.status().storage.problems.length > 0);
    disk.free();
    if ((await held) === true) rounds++;
    await settled();
  }
  await runtime.stop();
  const expected = Array.from({ length: rounds * fleet.length }, (_, index) => Math.floor(index / fleet.length) + 1);
  expect(counts(disk.path)).toEqual(expected);
});

test.skipIf(!canMount)(
  'on a real full disk, a checkpoint waits and an outbox empties itself (needs a tmpfs)',
  async () => {
    const disk = smallDisk(scratch());
    const directory = await openDataDirectory(disk.path);
    onTestFinished(() => directory.close());
    const { checkpoints, space } = await directory.workflow('w', () => {});
    await checkpoints.commit({ seq: 1, summary: '{}', changes: [], tables: [] });
    disk.fill();
    const summary = JSON.stringify('x'.repeat(100_000));
    const stored = space.persist('it', () => checkpoints.commit({ seq: 2, summary, changes: [], tables: [] }));
    await Promise.race([stored, until(() => space.problem)]);
    expect(space.problem).toBeDefined();
    disk.free();
    await stored;
    expect(await checkpoints.latest()).toMatchObject({ seq: 2, summary });

    const outbox = await (await directory.workflow('v', () => {})).outbox('out');
    outbox.fit(64_000);
    for (const seq of [1, 2, 3]) {
      const out = new ByteWriter();
      writeOutputRecord(out, `${seq}`, '', 'x'.repeat(50_000));
      outbox.append(seq, { count: 1, bytes: out.bytes() });
      await outbox.sync();
    }
    disk.fill();
    outbox.advance({ delivered: 2 });
    await outbox.saveCursor();
    expect(outbox.bytes).toBeLessThan(51_000);
  },
);
