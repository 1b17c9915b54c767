/** Starts workflows in a data directory, and stops them together. */

import { dirname, resolve } from 'node:path';
import { ContraflowError, formatProblem } from '../../base/errors.js';
import { usableCores } from '../../base/machine.js';
import { noteSecrets } from '../../base/redaction.js';
import { finishAll } from '../../base/waiting.js';
import { type DataDirectory, openDataDirectory } from '../../storage/data-directory.js';
import { type Logger, redactingLogger, silentLogger } from '../../telemetry/logger.js';
import type { ParsedWorkflow } from '../../workflow/parse.js';
import { secretsOf } from '../../workflow/secrets.js';
import { named } from '../../workflow/suggest.js';
import { Handle, type HostedWorkflow } from '../changes/handle.js';
import { loadSpec, loadWorkflowAtStart, placedBy } from '../load/load-workflow.js';
import type { Runtime, RuntimeOptions, WorkflowHandle } from '../public/handles.js';
import { openRun, type RunEnvironment } from './workflow-run.js';

export interface Parts extends Pick<RunEnvironment, 'connectors' | 'createScaler' | 'checkScheduler'> {
  /** Keeps shared brokers from acknowledging while sources attach or detach. Returns the release. */
  holdBrokers(): () => void;
}

export async function createRuntime(options: RuntimeOptions, parts: Parts): Promise<Runtime> {
  const log = redactingLogger(options.log ?? silentLogger);
  const { workers: maxWorkers = usableCores(), tuning = {} } = options;
  const limits = { stallMs: options.stallMs, memoryMb: options.workerMemoryMb };
  const open = ({ spec, folder }: LoadedWorkflow, directory: DataDirectory): Promise<HostedWorkflow> =>
    openRun(spec, folder, { ...parts, directory, maxWorkers, limits, tuning, log });
  return hostWorkflows(await loadWorkflows(options.workflows, log), options.dataDir, open, parts.holdBrokers);
}

export interface LoadedWorkflow extends Pick<ParsedWorkflow, 'spec'>, Partial<Pick<ParsedWorkflow, 'placeOf'>> {
  /** That of its file, if it has one. */
  folder?: string;
}

export async function loadWorkflows(workflows: RuntimeOptions['workflows'], log: Logger): Promise<LoadedWorkflow[]> {
  const loaded: LoadedWorkflow[] = [];
  for (const workflow of workflows) {
    const { spec, warnings, placeOf, folder } =
      typeof workflow === 'string'
        ? { ...(await loadWorkflowAtStart(workflow)), folder: dirname(resolve(workflow)) }
        : { spec: await loadSpec(workflow), warnings: [], placeOf: undefined, folder: undefined };
    noteSecrets(secretsOf(spec));
    if (loaded.some((other) => other.spec.name === spec.name)) {
      const problem = { message: `two workflows are named "${spec.name}"`, hint: 'Give each its own name.' };
      throw new ContraflowError('WORKFLOW_INVALID', { ...problem, place: placeOf?.(['name']) });
    }
    for (const warning of warnings) log.warn({ workflow: spec.name }, formatProblem(warning));
    loaded.push({ spec, placeOf, folder });
  }
  return loaded;
}

/** Opens all the workflows, and then starts them. If any fails, all are stopped. A cluster's node starts this way too. */
export async function hostWorkflows(
  loaded: LoadedWorkflow[],
  dataDir: string,
  open: (workflow: LoadedWorkflow, directory: DataDirectory) => Promise<HostedWorkflow>,
  holdBrokers?: Parts['holdBrokers'],
): Promise<Runtime> {
  const directory = await openDataDirectory(dataDir);
  const runs: HostedWorkflow[] = [];
  const forEach = async (work: (index: number) => Promise<unknown>): Promise<void> => {
    const release = holdBrokers?.();
    await finishAll(loaded.map(({ placeOf }, index) => work(index).catch(placedBy(placeOf)))).finally(release);
  };
  let stopping: Promise<void> | undefined;
  const stop = (): Promise<void> => {
    stopping ??= forEach(async (index) => runs[index]?.stop()).finally(() => directory.close());
    return stopping;
  };
  try {
    await forEach(async (index) => {
      runs[index] = await open(loaded[index], directory);
    });
    await forEach((index) => runs[index].start());
  } catch (error) {
    await stop().catch(() => {});
    throw error;
  }

  const handles = Object.fromEntries(runs.map((run): [string, WorkflowHandle] => [run.name, new Handle(run)]));
  const finished = Promise.all(runs.map(({ lifecycle }) => lifecycle.finished)).then(() => {});
  finished.catch(() => {});
  return {
    finished,
    stop,
    workflow(name) {
      if (name !== undefined || runs.length === 1) return named('workflow', name ?? runs[0].name, handles);
      const hint = `Name one with --workflow: ${Object.keys(handles).join(', ')}.`;
      throw new ContraflowError('BAD_REQUEST', { message: 'several workflows are running', hint });
    },
    status() {
      const workflows = runs.map(({ name }) => handles[name].status());
      return { ready: workflows.every((workflow) => workflow.ready), workflows };
    },
  };
}
