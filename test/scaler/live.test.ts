import { join } from 'node:path';
import { expect, test } from 'vitest';
import { statusLines } from '../../src/cli/status-text.js';
import { readLines } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';
import { entries, FAST, feed, numbered, oneTask, start, waiting, warnings } from './live-support.js';

test.each(['adaptive', 'baseline', 'fair-share', 'genetic', 'threshold'])(
  '%s grows a pool for its load, shrinks it afterwards, and says why',
  async (scheduler) => {
    const folder = scratch({
      'workflow.yaml': oneTask({ scheduler }, { replicas: { min: 1, max: 6 } }),
      'task.ts': waiting(40),
    });
    // With a second worker, a busy machine would make decoding look slow enough to move there.
    const { workflow, service, settled } = await start(folder, { workers: 1, tuning: { speedUp: 10 } });
    const stop = feed(workflow, 100);
    await until(() => service('task').replicas >= 4);
    const sent = await stop();
    await settled();
    await until(() => service('task').replicas === 1);
    expect(readLines(folder)).toEqual(numbered(sent));
    const [first] = await entries(workflow, 'rescale');
    expect(first).toMatchObject({
      summary: [expect.stringMatching(/^task grows from 1 to \d on worker/)],
      reason: expect.stringMatching(/task.*\.$/),
      decision: { scheduler, inputs: [{ service: 'task', replicasBefore: 1, backlog: expect.any(Number) }] },
    });
    expect(first.decision?.reasonRepeats).toBe(scheduler === 'adaptive' || undefined);
  },
);

test('four very slow records and nothing else get no more than four replicas', async () => {
  const folder = scratch({ 'workflow.yaml': oneTask(), 'task.ts': waiting(1500) });
  const { workflow, send, settled } = await start(folder, FAST);
  await send(numbered(4));
  await settled();
  const sizes = (await entries(workflow, 'rescale')).map(({ decision }) => decision?.inputs[0].replicasAfter ?? 0);
  expect(Math.max(...sizes)).toBeGreaterThan(1);
  expect(Math.max(...sizes)).toBeLessThanOrEqual(4);
  expect(readLines(folder)).toEqual(numbered(4));
});

test('the model gives cost, selectivity and record sizes, as plain JSON', async () => {
  const folder = scratch({ 'workflow.yaml': oneTask(), 'task.ts': waiting(20, { copies: 3 }) });
  const { workflow } = await start(folder);
  feed(workflow, 20, () => ({ padding: 'x'.repeat(1000) }));
  await until(() => workflow.model().model.services[0].mi);
  const measured = workflow.model();
  const { sources, services } = measured.model;
  expect(JSON.parse(JSON.stringify(measured))).toEqual(measured);
  expect(services[0].gamma).toBeCloseTo(3);
  expect(services[0].mi).toBeGreaterThan(15);
  expect(services[0].rate).toBe(sources[0].rate);
  for (const { unitMB } of [sources[0], services[0]]) expect(unitMB).toBeCloseTo(0.001, 3);
  expect(measured.allocation.task[0]).toEqual({ site: 'local', offer: 'replica' });
});

test('a hot key is reported once, and not scaled for', async () => {
  const keyed = { extra: 'key: (task) => task.vehicle,', last: "keyedScan('last', (_last, task) => task, () => ({}))" };
  const folder = scratch({ 'workflow.yaml': oneTask(), 'task.ts': waiting(10, keyed) });
  const { lines, log } = warnings();
  const { workflow, service } = await start(folder, { ...FAST, log });
  const stop = feed(workflow, 200, (index) => ({ vehicle: index % 5 ? 'bus-7' : `car-${index}` }));
  await until(() => service('task').hotKey && service('task').in > 250);
  const status = workflow.status();
  await stop();
  expect(status.services[0].hotKey).toEqual({ key: 'bus-7', share: expect.closeTo(0.8, 0) });
  expect(status.services[0].keys).toBeGreaterThan(20);
  expect(status.services[0].replicas).toBeLessThanOrEqual(2);
  expect(statusLines(status).join('\n')).toContain('task: the hot key "bus-7" has');
  expect(await entries(workflow, 'hot-key')).toMatchObject([{ reason: expect.stringContaining('"bus-7"') }]);
  expect(lines.filter((line) => line.includes('hot key'))).toHaveLength(1);
});

test("a trial sizes the new version's pool, and the one below it, with the switch", async () => {
  const graph = JSON.parse(oneTask());
  graph.services.next = { from: ['task'], module: './next.ts' };
  graph.sinks.out.from = ['next'];
  const folder = scratch({
    'workflow.yaml': JSON.stringify(graph),
    'task.ts': waiting(1),
    'next.ts': waiting(15),
    'slow.ts': waiting(200, { version: 2, copies: 20 }),
  });
  const { workflow, service } = await start(folder);
  feed(workflow, 20);
  await until(() => service('next').in >= 20 && workflow.model().model.services[1].mi);
  const { effects } = await workflow.deploy('task', { file: join(folder, 'slow.ts') });
  const history = await workflow.history();
  const [task, next] = history[history.findIndex(({ action }) => action === 'deploy') - 1].decision?.inputs ?? [];
  expect(task).toMatchObject({ service: 'task', selectivity: 20 });
  expect(task.msPerRecord).toBeGreaterThan(100);
  expect(next.rate / task.rate).toBeCloseTo(20, 0);
  for (const { service: name, replicasBefore, replicasAfter } of [task, next]) {
    expect(replicasAfter).toBeGreaterThan(replicasBefore);
    expect(effects).toContainEqual(expect.stringMatching(`^${name} grows from`));
  }
});

test('a replica at a site costs its price at once, and counts only when it has booted', async () => {
  const sites = { depot: { slots: 1 }, cloud: { slots: 2, price: 0.5, boot: '5s' } };
  const folder = scratch({ 'workflow.yaml': oneTask({ sites, objective: { lag: '1s' } }), 'task.ts': waiting(40) });
  const { workflow, service } = await start(folder, FAST);
  feed(workflow, 100);
  const booting = await until(() => service('task').booting === 2 && workflow.status());
  expect(booting).toMatchObject({
    scheduling: { centsPerSecond: 1 },
    services: [{ replicas: 1, sites: { depot: 1, cloud: 2 } }],
  });
  await until(() => service('task').replicas === 3);
  const status = workflow.status();
  expect(status.scheduling.objective).toMatchObject({ target: { lag: 1000 }, met: false });
  expect(status.scheduling.objective?.shareMet).toBeLessThan(1);
  expect(statusLines(status).join('\n')).toMatch(
    /objective: lag within 1 s, missed now.*\ncost: 1 cents a second\ntask: replicas 2 at cloud, 1 at depot/,
  );
});

test('two workflows that are both short share a site by priority, though the lesser came first', async () => {
  const sites = { depot: { slots: 8 } };
  const folder = scratch({
    'low.json': oneTask({ sites, priority: 1 }, {}, 'low'),
    'high.json': oneTask({ sites, priority: 3 }, {}, 'high'),
    'task.ts': waiting(50),
  });
  const { runtime } = await start(folder, {
    ...FAST,
    workflows: [join(folder, 'low.json'), join(folder, 'high.json')],
  });
  const replicas = () => runtime.status().workflows.map(({ services }) => services[0].replicas);
  feed(runtime.workflow('low'), 160);
  await until(() => replicas()[0] === 7);
  feed(runtime.workflow('high'), 160);
  await until(() => replicas()[1] === 6 && replicas()[0] < 3);
  expect(replicas()).toEqual([2, 6]);
  expect((await entries(runtime.workflow('low'), 'rescale')).at(-1)?.reason).toMatch(/within the .*slots/);
});
