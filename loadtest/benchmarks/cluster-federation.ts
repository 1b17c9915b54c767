/** Stream 0 of the federation experiment on real nodes: with its three local slots alone, and with two remote sites. */
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { kafkaOrSkip, untilStatus } from '../support/kafka.js';
import { serve } from '../support/process.js';
import { report } from '../support/report.js';
import { readOutput, workbench } from '../support/workbench.js';

/** Tasks and their intervals are a quarter of the paper's. Phases are cut less, as a node boots in real time. */
const TASK_MS = 1000;
const INTERVALS_MS = [375, 175, 750];
const PHASE_MS = 25_000;
const LAG_SECONDS = 8;

const kafka = await kafkaOrSkip();

async function run(remote: boolean) {
  const node = { type: 'process', slots: 3 };
  const folder = workbench({
    'workflow.json': JSON.stringify({
      name: 'stream',
      cluster: { ...kafka.cluster(), ...(remote && { providers: { 'remote-a': node, 'remote-b': node } }) },
      scheduling: {
        objective: { lag: `${LAG_SECONDS}s` },
        sites: {
          local: { slots: 3 },
          'remote-a': { slots: 3, price: 0.001, boot: '2s' },
          'remote-b': { slots: 7, price: 0.002, boot: '2s' },
        },
      },
      sources: { tasks: { type: 'http' } },
      services: { work: { from: ['tasks'], module: './work.ts' } },
      sinks: { out: { from: ['work'], type: 'file', path: 'out.ndjson', site: 'local' } },
    }),
    'work.ts': `
      import { defineService, mapAsync } from 'contraflow';
      const work = (task) => new Promise((resolve) => setTimeout(resolve, ${TASK_MS}, task));
      export default defineService({ pipeline: (tasks$) => tasks$.pipe(mapAsync(work)) });`,
  });
  const local = await serve('node', folder, 'data', ['--name=local', '--slots=3', '--workers=1']);
  await untilStatus(local, ({ state, ready }) => ready && state === 'running', 'the tasks to be taken');

  const sentAt: number[] = [];
  const samples: { lagSeconds: number; nodes: number; sites: string[] }[] = [];
  const sample = async (): Promise<boolean> => {
    const { sinks, nodes = [] } = await local.status();
    const oldest = sentAt[sinks[0].out];
    const lagSeconds = oldest === undefined ? 0 : (performance.now() - oldest) / 1000;
    samples.push({ lagSeconds, nodes: nodes.length, sites: nodes.map(({ site }) => site) });
    return oldest === undefined && nodes.length === 1;
  };
  const send = async (): Promise<void> => {
    const [began, posts] = [performance.now(), [] as Promise<void>[]];
    for (let at = 0; at < PHASE_MS * INTERVALS_MS.length; at += INTERVALS_MS[Math.floor(at / PHASE_MS)]) {
      await sleep(began + at - performance.now());
      posts.push(local.ingest('tasks', [{ n: sentAt.push(performance.now()) - 1 }]));
    }
    await Promise.all(posts);
  };
  let sending = true;
  const sent = send().finally(() => {
    sending = false;
  });
  for (const deadline = performance.now() + 200_000; !(await sample()) || sending; await sleep(1000)) {
    assert.ok(performance.now() < deadline, 'the backlog is cleared and the nodes are released');
  }
  await sent;
  await untilStatus(local, () => readOutput(folder).length >= sentAt.length, 'the last task');
  await local.end('SIGTERM');
  const done = readOutput<{ n: number }>(folder).map(({ n }) => n);
  assert.deepEqual(
    done.sort((a, b) => a - b),
    [...sentAt.keys()],
  );
  return samples;
}

const runs = await Promise.all([run(false), run(true)]);
await kafka.stop();
for (const [remote, samples] of runs.entries()) {
  const lags = samples.map(({ lagSeconds }) => lagSeconds);
  const everyFifth = samples.filter((_, second) => second % 5 === 0);
  console.log(
    `  ${remote ? 'federated' : 'local only'}, on ${[...new Set(samples.flatMap(({ sites }) => sites))].join(', ')}`,
  );
  console.log(`    nodes every 5 s: ${everyFifth.map(({ nodes }) => nodes).join(' ')}`);
  console.log(`    lag every 5 s: ${everyFifth.map(({ lagSeconds }) => lagSeconds.toFixed(0)).join(' ')}`);
  report('  longest lag', Math.max(...lags), 's', remote ? { under: LAG_SECONDS } : { atLeast: LAG_SECONDS });
  report('  time outside the objective', lags.filter((lag) => lag > LAG_SECONDS).length, 's');
  if (!remote) continue;
  const releasedAt = samples.findLastIndex(({ nodes }) => nodes > 1) + 1;
  report('  most nodes', Math.max(...samples.map(({ nodes }) => nodes)), 'nodes', { atLeast: 2 });
  report('  last one released', releasedAt - (2 * PHASE_MS) / 1000, 's after the rush', { under: 60 });
}
