import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { ndjson, readLines, runToEnd, start, storedDeadLetters } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';
import { counter, oneService } from '../support/services.js';

const FILE = '{ type: file, path: in.ndjson }';
const numbers = (length: number) => Array.from({ length }, (_, i) => i);

test.each([1, 4])('what stock operators hold at the end of a file comes out of %i replicas', async (replicas) => {
  const folder = scratch({
    'workflow.yaml': oneService(FILE, `, replicas: ${replicas}`),
    'count.ts': `import { defineService } from 'contraflow';
      import { mergeAll, tap, toArray } from 'rxjs';
      const work = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 3);
      export default defineService({ untracked: true, pipeline: (in$) => in$.pipe(tap(work), toArray(), mergeAll()) });`,
    'in.ndjson': ndjson(numbers(100).map((i) => ({ i }))),
  });
  await runToEnd(folder);
  const seen = readLines(folder).map(({ i }) => i);
  expect(seen.sort((a, b) => a - b)).toEqual(numbers(100));
});

test('the end of a file waits for the calls that a stateless service has open', async () => {
  const folder = scratch({
    'workflow.yaml': oneService(FILE, ', replicas: 1'),
    'count.ts': `import { defineService, mapAsync } from 'contraflow';
      import { count, map } from 'rxjs';
      const call = (r) => new Promise((done) => setTimeout(done, 20, r));
      export default defineService({ untracked: true, pipeline: (in$) => in$.pipe(mapAsync(call), count(), map((n) => ({ n }))) });`,
    'in.ndjson': ndjson(numbers(10).map((i) => ({ i }))),
  });
  await runToEnd(folder, { tuning: { epochSize: () => 1 } });
  expect(readLines(folder)).toEqual([{ n: 10 }]);
});

test('dead letters are stored in journal order, whichever worker made them', async () => {
  const folder = scratch({
    'workflow.yaml': oneService(FILE, ', replicas: 4'),
    'count.ts': counter(1, '', `map(() => { throw new Error('no good'); })`),
    'in.ndjson': ndjson(numbers(200).map((i) => ({ vehicle: `v${i}`, i }))),
  });
  await runToEnd(folder, { tuning: { epochSize: () => 50 } });
  expect((await storedDeadLetters(folder)).map(({ record }) => record.i)).toEqual(numbers(200));
});

/** Starts a workflow whose one record is held, by `wait`, until `open` is called. */
async function held(wait: string) {
  const folder = scratch({ 'workflow.yaml': oneService(), 'v2.ts': counter(2) });
  const [entered, gate] = ['entered', 'gate'].map((name) => join(folder, name));
  const step = `mapAsync(async (r) => {
    writeFileSync(${JSON.stringify(entered)}, '');
    while (!existsSync(${JSON.stringify(gate)})) ${wait};
    return r;
  })`;
  writeFileSync(
    join(folder, 'count.ts'),
    `import { existsSync, writeFileSync } from 'node:fs';${counter(1, '', step)}`,
  );
  // The watchdog must not come to the rescue.
  const running = await start(folder, { stallMs: 600_000 });
  const open = () => writeFileSync(gate, '');
  onTestFinished(open);
  await running.send([{ vehicle: 'a' }]);
  await until(() => existsSync(entered));
  return { ...running, folder, open };
}

test('a stop does not wait for a change that waits for a blocked worker', async () => {
  const { runtime, workflow, folder, open } = await held(
    'Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20)',
  );
  const deployed = workflow.deploy('count', { file: join(folder, 'v2.ts') });
  // Nothing shows that the change has reached the worker. If it has not, it is refused all the same.
  await sleep(1500);
  const stopped = runtime.stop();
  await expect(deployed).rejects.toThrow(/is stopping\.$/);
  open();
  await stopped;
  expect((await start(folder)).service('count')?.version).toBe('1');
});

test('a change that a stop overtakes says that it is stored', async () => {
  const { runtime, workflow, folder, open } = await held('await new Promise((done) => setTimeout(done, 20))');
  const deployed = workflow.deploy('count', { file: join(folder, 'v2.ts') });
  await until(() => workflow.status().revision === 2);
  const stopped = runtime.stop();
  await expect(deployed).rejects.toThrow(/stored, and applies from the next start/);
  open();
  await stopped;
  expect((await start(folder)).service('count')?.version).toBe('2');
});
