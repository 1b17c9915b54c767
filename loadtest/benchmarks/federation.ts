/** The federation experiment under `threshold`, live at four times its speed, beside the simulator's run of it. */
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { startRuntime, type WorkflowHandle } from '../../src/app/runtime.js';
import { threshold } from '../../src/scaler/schedulers/built-in.js';
import { federation } from '../../src/scaler/simulator/experiments.js';
import { loadAt, type Scenario, type SimulatedWorkflow, simulate } from '../../src/scaler/simulator/simulate.js';
import { report } from '../support/report.js';
import { until, workbench } from '../support/workbench.js';

const SPEED_UP = 4;
const PARAMS = { workers: 2 };
const PHASES = [0, 30, 60, 90];

function workflowOf({ name, model, objective }: SimulatedWorkflow): string {
  const sites = model.sites.map(({ name, slots, offers }) => [name, { slots, boot: `${offers[0].bootSeconds}s` }]);
  const lag = `${objective.lag}ms`;
  return JSON.stringify({
    name,
    scheduling: { scheduler: 'threshold', params: PARAMS, objective: { lag }, sites: Object.fromEntries(sites) },
    sources: { tasks: { type: 'http' } },
    services: { work: { from: ['tasks'], module: './work.ts' } },
    sinks: { out: { from: ['work'], type: 'file', path: `${name}.ndjson` } },
  });
}

/** Gives the replicas held at the end of each of the experiment's seconds. */
async function drive(workflow: WorkflowHandle, { model, load }: SimulatedWorkflow, seconds: number) {
  const replicas: number[] = [];
  const began = performance.now();
  let [due, sent] = [0, 0];
  for (let tenth = 1; tenth <= seconds * 10; tenth++) {
    await sleep(began + (tenth * 100) / SPEED_UP - performance.now());
    due += (model.sources[0].rate * loadAt(load, tenth / 10)) / 10;
    for (; sent + 1 <= due; sent++) void workflow.ingest('tasks', [{ payload: JSON.stringify({ sent }) }]);
    if (tenth % 10 === 0) replicas.push(workflow.model().allocation.work.length);
  }
  const secondsOutside = workflow.status().scheduling.objective?.secondsMissed ?? 0;
  await until(() => workflow.status().sinks[0].out >= sent, 'the last task');
  assert.equal(workflow.status().sinks[0].out, sent);
  return { replicas, secondsOutside };
}

async function runLive({ workflows, seconds }: Scenario) {
  const folder = workbench({
    ...Object.fromEntries(workflows.map((workflow) => [`${workflow.name}.json`, workflowOf(workflow)])),
    'work.ts': `
      import { defineService, mapAsync } from 'contraflow';
      const ms = ${workflows[0].model.services[0].mi} / ${SPEED_UP};
      export default defineService({
        version: '1',
        pipeline: (tasks$) => tasks$.pipe(mapAsync((task) => new Promise((resolve) => setTimeout(resolve, ms, task)))),
      });`,
  });
  const runtime = await startRuntime({
    workflows: workflows.map(({ name }) => join(folder, `${name}.json`)),
    dataDir: join(folder, 'data'),
    tuning: { speedUp: SPEED_UP },
  });
  const runs = await Promise.all(workflows.map((it) => drive(runtime.workflow(it.name), it, seconds)));
  await runtime.stop();
  return runs;
}

const sum = (values: number[]): number => values.reduce((a, b) => a + b, 0);
const byPhase = (replicas: number[]): string =>
  PHASES.map((from) => (sum(replicas.slice(from, from + 30)) / 30).toFixed(1)).join(' ');

const experiments = [federation(false), federation(true)];
const live = await Promise.all(experiments.map(({ scenario }) => runLive(scenario(1))));
for (const [index, { name, scenario }] of experiments.entries()) {
  const schedulers = live[index].map(() => threshold({ params: PARAMS, seed: 1 }));
  const simulated = await simulate(scenario(1), schedulers, { seed: 1 });
  for (const [stream, { workflow, samples, totals }] of simulated.entries()) {
    const { replicas, secondsOutside } = live[index][stream];
    const expected = samples.map((sample) => sample.replicas);
    console.log(`  ${name}, ${workflow}`);
    console.log(`    mean replicas in each 30 s: live ${byPhase(replicas)}, simulated ${byPhase(expected)}`);
    console.log(`    seconds outside: live ${Math.round(secondsOutside)}, simulated ${totals.secondsOutside}`);
    report('  replica-seconds differ by', 100 * Math.abs(sum(replicas) / sum(expected) - 1), '%', { under: 15 });
    report('  time outside differs by', Math.abs(secondsOutside - totals.secondsOutside), 's', { under: 12 });
  }
}
