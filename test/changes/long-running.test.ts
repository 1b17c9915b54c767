import { join } from 'node:path';
import { expect, it } from 'vitest';
import { readLines, start } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';
import { counter, oneService } from '../support/services.js';

it('deploys ahead of a backlog of a million messages', async () => {
  const TOTAL = 1_050_000;
  const BATCH = 10_000;
  const folder = scratch({
    'workflow.yaml': oneService('{ type: http }', ', replicas: 1'),
    'count.ts': `
      import { mapAsync } from 'contraflow';
      const slowly = (record) => new Promise((done) => setTimeout(done, 20, record));
      export default { pipeline: (records$) => records$.pipe(mapAsync(slowly)) };`,
    'fast.ts': `
      import { filter } from 'rxjs';
      export default { pipeline: (records$) => records$.pipe(filter(({ i }) => i % ${BATCH} === 0)) };`,
  });
  const { workflow, send, service, settled } = await start(folder);
  for (let sent = 0; sent < TOTAL; sent += BATCH) {
    await send(Array.from({ length: BATCH }, (_, at) => `{"i":${sent + at + 1}}`));
  }
  expect(workflow.status().backlog).toBeGreaterThan(1_000_000);
  const { seq } = await workflow.deploy('count', { file: join(folder, 'fast.ts') });
  expect(seq).toBeLessThan(BATCH);
  await settled();

  const output = readLines(folder).map(({ i }) => i);
  const byOld = output.indexOf(BATCH);
  expect(byOld).toBeGreaterThan(0);
  expect(byOld).toBeLessThan(seq);
  expect(output).toEqual([
    ...Array.from({ length: byOld }, (_, at) => at + 1),
    ...Array.from({ length: TOTAL / BATCH }, (_, at) => (at + 1) * BATCH),
  ]);
  expect(service('count')?.in).toBe(TOTAL);
}, 120_000);

it('replaces its workers after fifty changes, and keeps the state', async () => {
  const stamp = 'map((total) => ({ ...total, thread: threadId }))';
  const folder = scratch({
    'workflow.yaml': oneService(),
    'count.ts': `import { threadId } from 'node:worker_threads';${counter(1, '', stamp)}`,
  });
  const { workflow, send, settled } = await start(folder, { workers: 1 });
  for (let change = 1; change <= 52; change++) {
    await send([{ vehicle: 'a' }]);
    if (change === 50) await settled();
    await workflow.scale('count', 2 + (change % 2));
  }
  await settled();

  const lines = readLines(folder);
  expect(lines.map(({ n }) => n)).toEqual(Array.from({ length: 52 }, (_, at) => at + 1));
  expect(new Set(lines.slice(0, 50).map(({ thread }) => thread)).size).toBe(1);
  expect(lines[51].thread).not.toBe(lines[0].thread);
}, 120_000);
