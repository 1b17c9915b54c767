import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { packageFile } from '../../src/base/machine.js';
import type { HistoryEntry } from '../../src/runtime/public/changes.js';
import type { Model } from '../../src/workflow/scheduler-contract.js';
import type { Run } from '../support/cli.js';
import { balanced, clusterProject, readTopic, statusOf } from './support/cluster.js';

/** It notes the process that ran it. */
const service = (field: string, ms: number) => `import { defineService, mapAsync } from 'contraflow';
const work = (task) => new Promise((done) => setTimeout(done, ${ms}, { ...task, ${field}: process.pid }));
export default defineService({ pipeline: (tasks$) => tasks$.pipe(mapAsync(work)) });`;
const files = { 'slow.ts': service('slowBy', 400), 'quick.ts': service('quickBy', 0) };
const ends = (from: string) => ({
  sources: { in: { type: 'http' } },
  sinks: { out: { from: [from], type: 'kafka', topic: '$PREFIX.out' } },
});
const tasks = (count: number) => Array.from({ length: count }, (_, n) => ({ n }));
const numbers = (out: { value: { n: number } }[]) => out.map(({ value }) => value.n).sort((a, b) => a - b);

async function rescales(node: Run): Promise<HistoryEntry[]> {
  const { history } = (await (await node.request('/api/v1/history')).json()) as { history: HistoryEntry[] };
  return history.filter(({ action }) => action === 'rescale');
}
const lines = async (node: Run) => (await rescales(node)).flatMap(({ summary }) => summary);

test('a pool bursts within its budget, past a site whose node never comes up, and releases its node', async () => {
  const project = clusterProject(
    {
      cluster: {
        partitions: 4,
        providers: {
          cheap: { type: 'command', slots: 1, timeout: '2s', start: 'true', stop: 'echo "$NODE_NAME" >> stopped' },
          cloud: { type: 'process', slots: 1 },
        },
      },
      scheduling: {
        objective: { lag: '2s' },
        budget: 1.5,
        sites: { home: { slots: 1 }, cheap: { slots: 1, price: 0.9 }, cloud: { slots: 3, price: 1 } },
      },
      ...ends('slow'),
      services: { slow: { from: ['in'], module: './slow.ts' } },
    },
    files,
  );
  const home = await project.start('home', ['--slots', '1']);
  await balanced(home, 1);
  const out = await readTopic(project.brokers, `${project.prefix}.out`);
  let sent = 0;
  // A backlog is kept up until the new node has done some of it.
  await home.waitFor(async () => {
    if (sent - out.length < 30) await home.ingest('fleet', 'in', tasks(sent + 10).slice(sent)).then(() => (sent += 10));
    return out.some(({ value }) => value.slowBy !== home.child.pid);
  });
  const busy = await balanced(home, 2);
  expect(busy.scheduling).toMatchObject({ centsPerSecond: 1, objective: { met: false } });
  expect(busy.services[0].sites).toEqual({ cloud: 1, home: 1 });
  const { model } = (await (await home.request('/api/v1/workflows/fleet/model')).json()) as { model: Model };
  expect(model).toMatchObject({ federated: true, sites: [{ name: 'home' }, { failures: 1 }, { failures: 0 }] });
  expect(model.services[0].unitMB).toBeGreaterThan(0);
  const asked = await Promise.all([
    home.cli(['plan']),
    home.cli(['simulate', 'steady', '--seeds=1', '--scheduler=adaptive']),
  ]);
  for (const { code, stderr } of asked) expect(code, stderr).toBe(0);

  await home.waitFor(async () => out.length >= sent && (await statusOf(home)).nodes?.length === 1);
  await home.waitFor(() => readdirSync(join(home.dataDir, 'nodes')).length === 0);
  expect(numbers(out)).toEqual(tasks(sent).map(({ n }) => n));
  // A new leader may repeat a stop.
  const [failed, ...others] = new Set(readFileSync(join(project.folder, 'stopped'), 'utf8').trim().split('\n'));
  expect(others).toEqual([]);
  const hired = busy.nodes?.find(({ site }) => site === 'cloud')?.name;
  expect(await lines(home)).toEqual([
    `starts ${failed} at cheap`,
    `gives up on ${failed}, which is failure 1 at cheap`,
    `starts ${hired} at cloud`,
    `releases ${hired} at cloud`,
  ]);
  const [{ decision, reason }] = await rescales(home);
  expect(decision).toMatchObject({ scheduler: 'adaptive', inputs: [{ service: 'slow', replicasBefore: 1 }] });
  expect(decision?.inputs[0].backlog).toBeGreaterThan(0);
  expect(reason).toContain('slow');
});

test('a pinned service gets a node at its site by command, which outlasts its leader and is released by the next', async () => {
  const cli = `"${process.execPath}" "${packageFile('dist', 'cli.js')}"`;
  const flags = '--name "$NODE_NAME" --site "$NODE_SITE" --slots "$NODE_SLOTS" --pinned-only --workers 1 --port 0';
  const start = `${cli} node workflow.json ${flags} --data-dir edge > edge.log 2>&1 & echo $! > pid; echo launched`;
  const project = clusterProject(
    {
      cluster: {
        partitions: 2,
        providers: { edge: { type: 'command', slots: 2, start, stop: 'echo "$NODE_NAME" >> stopped' } },
      },
      scheduling: { sites: { home: {}, edge: { price: 0.5 } } },
      ...ends('slow'),
      services: {
        quick: { from: ['in'], module: './quick.ts', site: 'edge' },
        slow: { from: ['quick'], module: './slow.ts', site: 'home' },
      },
    },
    files,
  );
  const read = (file: string) => readFileSync(join(project.folder, file), 'utf8').trim();
  const has = (file: string) => existsSync(join(project.folder, file));
  onTestFinished(() => void (has('pid') && !has('stopped') && process.kill(Number(read('pid')), 'SIGKILL')));
  const first = await project.start('first');
  const edge = (await balanced(first, 2)).nodes?.find(({ site }) => site === 'edge');
  expect(edge).toMatchObject({ slots: 2, price: 1 });
  expect(first.output.stderr).toContain('"line":"launched"');
  const out = await readTopic(project.brokers, `${project.prefix}.out`);
  await first.ingest('fleet', 'in', tasks(8));
  await first.waitFor(() => out.length === 8);
  for (const { value } of out) expect(value).toMatchObject({ quickBy: Number(read('pid')), slowBy: first.child.pid });

  await first.stop();
  const second = await project.start('second');
  await balanced(second, 2);
  const removed = await second.cli(['remove', 'quick', '--bypass']);
  expect(removed.code, removed.stderr).toBe(0);
  await second.waitFor(() => has('stopped') && read('stopped'));
  expect(read('stopped')).toBe(edge?.name);
  expect(await lines(second)).toEqual([`starts ${edge?.name} at edge`, `releases ${edge?.name} at edge`]);
  expect((await statusOf(second)).nodes).toMatchObject([{ name: 'second' }]);
});

test('a child node does not outlive a parent that is killed', async () => {
  const project = clusterProject(
    {
      cluster: { partitions: 1, providers: { edge: { type: 'process' } } },
      scheduling: { sites: { home: {}, edge: {} } },
      ...ends('quick'),
      services: { quick: { from: ['in'], module: './quick.ts', site: 'edge' } },
    },
    files,
  );
  const parent = await project.start('parent');
  await parent.waitFor(() => /"machine":"edge-\w+".*has joined/.test(parent.output.stderr));
  // They share stderr, which closes only when both have ended.
  expect((await parent.kill()).stderr).toContain('Draining');
});
