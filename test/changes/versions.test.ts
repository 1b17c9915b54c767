import { join } from 'node:path';
import { expect, it } from 'vitest';
import { readLines, start } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';
import { counter, oneService } from '../support/services.js';

const fixes = (vehicles: string) => [...vehicles].map((vehicle) => ({ vehicle }));

async function running(files: Record<string, string>) {
  const folder = scratch({ 'workflow.yaml': oneService(), 'count.ts': counter(1), ...files });
  const run = await start(folder);
  return {
    ...run,
    folder,
    code: (name: string) => ({ file: join(folder, name) }),
    /** Sends a record for each vehicle, and gives what came out as `vehicle count version`. */
    async counts(vehicles: string, through = run) {
      await through.send(fixes(vehicles));
      await through.settled();
      return readLines(folder)
        .slice(-vehicles.length)
        .map(({ vehicle, n, version }) => `${vehicle} ${n} v${version}`);
    },
  };
}

it('migrates a value once, even if the migration alters it and the record is then undone', async () => {
  const migrate = 'migrate: { total: (total) => { total.n *= 100; return total; } }';
  const fussy = "map((total) => { if (total.bad) throw new Error('bad'); return total; })";
  const { workflow, code, counts, send } = await running({ 'v2.ts': counter(2, migrate, fussy) });
  await counts('a');
  await workflow.deploy('count', code('v2.ts'), { trial: false });
  await send([{ vehicle: 'a', bad: true }]);
  expect(await counts('a')).toEqual(['a 101 v2']);
});

it('chains migrations, and a rollback reverts only the values that passed the last one', async () => {
  const { workflow, runtime, folder, code, counts } = await running({
    'v2.ts': counter(2, 'migrate: { total: ({ n }) => ({ n: n * 10 }) }'),
    // The revert is not the exact inverse, so that a needless round trip would show.
    'v3.ts': counter(
      3,
      `migrate: { total: ({ n }) => ({ n: n + 1000 }) },
       revert: { total: ({ n }, version) => ({ n: n - 1000 + 100 * Number(version) }) }`,
    ),
  });
  await counts('abc');
  await workflow.deploy('count', code('v2.ts'));
  expect(await counts('a')).toEqual(['a 11 v2']);

  await workflow.deploy('count', code('v3.ts'));
  expect(await counts('b')).toEqual(['b 1011 v3']);
  const { summary, effects } = await workflow.rollback('count');
  expect(summary).toEqual(['service count: version 3 -> 2']);
  expect(effects).toContain(`count: state 'total': reverted as each key is next used`);
  await expect(workflow.rollback('count')).rejects.toThrow('no version before 2');

  await runtime.stop();
  const again = await start(folder);
  expect(await counts('abc', again)).toEqual(['a 12 v2', 'b 212 v2', 'c 11 v2']);
  const history = (await again.workflow.history()).filter(({ action }) => ['deploy', 'rollback'].includes(action));
  expect(history.map(({ action, outcome, revision }) => [action, outcome, revision])).toEqual([
    ['deploy', 'applied', 2],
    ['deploy', 'applied', 3],
    ['rollback', 'applied', 4],
    ['rollback', 'refused', undefined],
  ]);
});

it('reports orphaned state and keeps it for a rollback, and drops state only when told to', async () => {
  const { workflow, code, counts } = await running({
    'renamed.ts': counter(2).replace("'total'", "'sum'"),
    'one-way.ts': counter(3, 'migrate: { total: (old) => old }'),
  });
  await counts('aa');
  const dry = await workflow.deploy('count', code('renamed.ts'), { dryRun: true });
  expect(dry).toMatchObject({ applied: false, revision: 1, seq: 0, summary: ['service count: version 1 -> 2'] });
  expect(dry.warnings[0].message).toContain(`does not use the state 'total'`);
  expect(await counts('a')).toEqual(['a 3 v1']);

  await workflow.deploy('count', code('renamed.ts'));
  expect(await counts('a')).toEqual(['a 1 v2']);
  await workflow.rollback('count');
  expect(await counts('a')).toEqual(['a 4 v1']);

  await workflow.deploy('count', code('one-way.ts'));
  await workflow.rollback('count', { resetState: true });
  expect(await counts('a')).toEqual(['a 1 v1']);
});

it('promotes the shadow that is named, and guesses only when there is one', async () => {
  const { workflow, code, counts } = await running({ 'v2.ts': counter(2), 'v3.ts': counter(3) });
  const shadow = async (file: string) => (await workflow.shadow('count', code(file), { durationMs: 1 })).id;
  const mine = await shadow('v2.ts');
  expect(await shadow('v2.ts')).toBe(mine);
  expect((await workflow.promote('count', { dryRun: true })).summary[0]).toContain('version 1 -> 2');
  const theirs = await shadow('v3.ts');
  await expect(workflow.promote('count')).rejects.toThrow(new RegExp(`${theirs} \\(version 3.*${mine} \\(version 2`));
  await expect(workflow.promote('count', { shadow: 'other' })).rejects.toThrow('has no shadow "other"');
  await workflow.promote('count', { shadow: mine });
  expect(await counts('a')).toEqual(['a 1 v2']);

  // Whoever saw version 3 must not get a version that was shadowed later.
  await expect(workflow.promote('count', { shadow: theirs })).rejects.toThrow('has changed since its shadow ran');
  await shadow('v2.ts');
  await expect(workflow.promote('count')).rejects.toThrow('2 versions of "count"');
});

it('promotes what was shadowed, unless the service has changed, and refuses a stale change', async () => {
  const { workflow, code, counts } = await running({ 'v2.ts': counter(2), 'v3.ts': counter(3) });
  await expect(workflow.promote('count')).rejects.toThrow('no shadow of "count" has finished');
  const shadow = workflow.shadow('count', code('v2.ts'), { durationMs: 500 });
  await workflow.scale('count', 2);
  expect(await counts('a')).toEqual(['a 1 v1']);
  expect(await shadow).toMatchObject({ old: { version: '1' }, new: { version: '2' } });
  const promoted = await workflow.promote('count');
  expect(promoted.trials.map(({ service }) => service)).toEqual(['count']);
  expect(await counts('a')).toEqual(['a 2 v2']);

  await workflow.shadow('count', code('v3.ts'), { durationMs: 1 });
  await workflow.rollback('count');
  await expect(workflow.promote('count')).rejects.toThrow('has changed since its shadow ran');

  const ifRevision = workflow.status().revision;
  const [first, second] = await Promise.allSettled([1, 3].map((size) => workflow.scale('count', size, { ifRevision })));
  expect(first).toMatchObject({ value: { applied: true } });
  expect(second).toMatchObject({ reason: { code: 'CHANGE_REFUSED' } });
});
