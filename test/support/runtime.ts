import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { type RuntimeOptions, startRuntime } from '../../src/app/runtime.js';
import { openDataDirectory } from '../../src/storage/data-directory.js';
import { until } from './scratch.js';

export const ndjson = (records: unknown[]) => records.map((record) => `${JSON.stringify(record)}\n`).join('');

export function readLines(folder: string, name = 'out.ndjson') {
  const path = join(folder, name);
  const lines = existsSync(path) ? readFileSync(path, 'utf8').split('\n').slice(0, -1) : [];
  return lines.map((line) => JSON.parse(line));
}

/** Starts the folder's workflow.yaml in this process, and stops it when the test ends. */
export async function start(folder: string, options: Partial<RuntimeOptions> = {}) {
  const workflows = [join(folder, 'workflow.yaml')];
  const runtime = await startRuntime({ workflows, dataDir: join(folder, 'data'), workers: 2, ...options });
  onTestFinished(() => runtime.stop());
  const workflow = runtime.workflow(runtime.status().workflows[0].name);
  return {
    runtime,
    workflow,
    send: (records: unknown[], source = 'in') =>
      workflow.ingest(
        source,
        records.map((record) => ({ payload: typeof record === 'string' ? record : JSON.stringify(record) })),
      ),
    service: (name: string) => workflow.status().services.find((service) => service.name === name),
    /** Until all that was sent has been processed and delivered. */
    settled: () =>
      until(() => {
        const { state, backlog, sinks } = workflow.status();
        if (state === 'failed') return runtime.finished;
        return state !== 'recovering' && backlog === 0 && sinks.every((sink) => sink.pending === 0);
      }),
  };
}

/** Runs a workflow of finite sources to its end, and gives its last status. */
export async function runToEnd(folder: string, options: Partial<RuntimeOptions> = {}) {
  const { runtime, workflow } = await start(folder, options);
  await runtime.finished;
  const status = workflow.status();
  await runtime.stop();
  return status;
}

/** Reads a stopped workflow's dead letters straight from its outbox. */
export async function storedDeadLetters(folder: string, workflow = 'workflow') {
  const directory = await openDataDirectory(join(folder, 'data'));
  const outbox = await (await directory.workflow(workflow, () => {})).outbox('$dead-letters');
  const letters = [];
  while (letters.length < outbox.synced) {
    for (const record of await outbox.read(letters.length)) letters.push(JSON.parse(record.payload.toString()));
  }
  await directory.close();
  return letters;
}
