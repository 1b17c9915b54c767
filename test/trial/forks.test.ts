import { join } from 'node:path';
import { expect, test } from 'vitest';
import { codecs } from '../../src/app/codecs.js';
import '../../src/app/connectors.js';
import { compileBlueprint } from '../../src/runtime/changes/planner.js';
import { MemoryLog, MemoryStateStore } from '../../src/runtime/executor/memory.js';
import { programOf } from '../../src/runtime/executor/pools.js';
import { Fork } from '../../src/runtime/forks/fork.js';
import { loadWorkflow } from '../../src/runtime/load/load-workflow.js';
import { BundleStore } from '../../src/runtime/modules/bundle.js';
import { inspectService, loadModule } from '../../src/runtime/modules/module-cache.js';
import { EntryKind } from '../../src/storage/entries.js';
import { nextPlan } from '../../src/workflow/plan-next.js';
import { scratch } from '../support/scratch.js';
import { oneService } from '../support/services.js';
import { fixes, running, service, shadowing } from './support.js';

test('a fork decodes a range of a log, and another goes on from a checkpoint of it', async () => {
  const folder = scratch({ 'workflow.yaml': oneService(), 'count.ts': service() });
  const bundles = new BundleStore();
  const blueprint = await compileBlueprint((await loadWorkflow(join(folder, 'workflow.yaml'))).spec, bundles);
  const bundle = await bundles.get(blueprint.bundles.count);
  const plan = nextPlan(undefined, blueprint, { count: inspectService('count', bundle, { params: {} }) });
  const log = new MemoryLog();
  for (const fix of fixes(15)) log.append(EntryKind.message, plan.ids.in, { payload: JSON.stringify(fix) });

  const store = new MemoryStateStore();
  const open = (counts: number[]) =>
    Fork.open({
      plan,
      nodes: [plan.ids.in, plan.ids.count],
      log,
      store,
      codecs,
      programOf: (node) => programOf(plan, node, () => loadModule(bundle), codecs),
      listener: { output: (_, outcome) => counts.push(...outcome.output().values.map(({ n }) => n)), untracked() {} },
    });
  const [early, late] = [[], []];
  const first = await open(early);
  await first.run(10);
  expect(early).toEqual([1, 1, 1, 1, 1, 2, 2, 2, 2, 2]);

  const { table } = plan.deployments.count;
  const changes = [{ table, rows: first.stateOf(plan.ids.count).takeChanges(true) }];
  await store.commit({ seq: 10, summary: '{}', changes, tables: [table] });
  await (await open(late)).run();
  expect(late).toEqual([3, 3, 3, 3, 3]);
});

test('a timer that sets itself again does not keep a trial going', async () => {
  const after = `keyedProcess('beat', {
    onRecord: (_, key) => key.setTimer(key.time + 60_000),
    onTimer: (key) => (key.emit('beat'), key.setTimer(key.time + 60_000)),
  })`;
  const { deploy, feed } = await running();
  await feed(fixes(50));
  const [report] = (await deploy(service({ after }), { dryRun: true })).trials;
  expect(report).toMatchObject({ records: 50, new: { errors: 0 } });
  expect(report.new.outputs).toBeGreaterThanOrEqual(15);
  expect(report.new.outputs).toBeLessThan(150);
});

test('a shadow copies the state of a key that its first copy had no room for', async () => {
  const rig = await running();
  await rig.feed(Array.from({ length: 10_050 }, (_, i) => ({ vehicle: `other${i}` })));
  await rig.feed(fixes(50));
  const report = await shadowing(rig, 50).of(service({ after: 'rx.filter(({ n }) => n > 10)' }));
  expect(report).toMatchObject({ differing: 0, new: { errors: 0, outputs: report.records } });
});
