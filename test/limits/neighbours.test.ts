import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { readLines, start } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';
import { oneService } from '../support/services.js';

const project = (work: string) =>
  scratch({
    'workflow.yaml': oneService(),
    'count.ts': `import { existsSync, writeFileSync } from 'node:fs';
      import { map } from 'rxjs';
      export default { pipeline: map((record) => { ${work}; return record; }) };`,
  });
const LIMITS = { workers: 1, workerMemoryMb: 128, stallMs: 60_000 };

test('memory that the rest of the process takes is not held against a slow record', async () => {
  const folder = project(`writeFileSync(record.began, ''); while (!existsSync(record.finish));`);
  const record = { began: join(folder, 'began'), finish: join(folder, 'finish') };
  const { workflow, send, settled } = await start(folder, LIMITS);
  await send([record]);
  await until(() => existsSync(record.began));
  // As the bodies of requests to another workflow would, over many looks of the watchdog.
  const bodies: Buffer[] = [];
  while (bodies.push(Buffer.alloc(16e6, 1)) < 12) await sleep(60);
  writeFileSync(record.finish, '');
  await settled();
  expect(readLines(folder)).toEqual([record]);
  expect((await workflow.history()).map(({ action }) => action)).toEqual(['start']);
});

test('a record that itself keeps taking buffers, which no heap limit sees, is a dead letter', async () => {
  const pause = 'Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20)';
  const folder = project(
    `for (const all = []; record.bad; ${pause}) if (all.length < 200) all.push(Buffer.alloc(4e6, 1))`,
  );
  const { workflow, send, settled } = await start(folder, LIMITS);
  await send([{ bad: true }, {}]);
  await settled();
  expect(readLines(folder)).toEqual([{}]);
  expect((await workflow.deadLetters()).letters).toMatchObject([
    { reason: 'watchdog', error: expect.stringContaining('it kept taking memory') },
  ]);
});
