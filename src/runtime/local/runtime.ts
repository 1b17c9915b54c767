import { dirname, resolve } from 'node:path';
import { ContraflowError, formatProblem } from '../../base/errors.js';
import { usableCores } from '../../base/machine.js';
import { noteSecrets } from '../../base/redaction.js';
import { openDataDirectory } from '../../storage/data-directory.js';
import { type Logger, redactingLogger, silentLogger } from '../../telemetry/logger.js';
import type { ParsedWorkflow } from '../../workflow/parse.js';
import { secretsOf } from '../../workflow/secrets.js';
import type { WorkflowSpec } from '../../workflow/spec.js';
import { named } from '../../workflow/suggest.js';
import { loadSpec, loadWorkflow, placedBy } from '../load/load-workflow.js';
import type { Runtime, RuntimeOptions, WorkflowHandle } from '../public/handles.js';
import { LiveWorkflow } from './workflow-handle.js';
import { type RunEnvironment, WorkflowRun } from './workflow-run.js';

export interface Parts extends Pick<RunEnvironment, 'connectors' | 'createScaler' | 'checkScheduler'> {
  /** Keeps shared brokers from acknowledging while sources attach or detach. Returns the release. */
  holdBrokers(): () => void;
}

export async function createRuntime(options: RuntimeOptions, parts: Parts): Promise<Runtime> {
  const log = redactingLogger(options.log ?? silentLogger);
  const { workers: maxWorkers = usableCores(), tuning = {} } = options;
  const limits = { stallMs: options.stallMs, memoryMb: options.workerMemoryMb };
  const loaded = await loadAll(options.workflows, log);
  const directory = await openDataDirectory(options.dataDir);
  const runs = loaded.map(
    ({ spec: { name } }) => new WorkflowRun(name, { ...parts, directory, maxWorkers, limits, tuning, log }),
  );

  const whileHeld = async (work: (run: WorkflowRun, index: number) => Promise<void>): Promise<void> => {
    const release = parts.holdBrokers();
    const ends = await Promise.allSettled(runs.map(work));
    release();
    for (const end of ends) if (end.status === 'rejected') throw end.reason;
  };
  let stopping: Promise<void> | undefined;
  const stop = (): Promise<void> => {
    stopping ??= whileHeld((run) => run.stop()).finally(() => directory.close());
    return stopping;
  };
  try {
    await whileHeld((run, index) =>
      run.start(loaded[index].spec, folderOf(options.workflows[index])).catch(placedBy(loaded[index].placeOf)),
    );
  } catch (error) {
    await stop().catch(() => {});
    throw error;
  }

  const handles = Object.fromEntries(runs.map((run): [string, WorkflowHandle] => [run.name, new LiveWorkflow(run)]));
  const finished = Promise.all(runs.map((run) => run.finished)).then(() => {});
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
      const workflows = runs.map((run) => run.status());
      return { ready: workflows.every((workflow) => workflow.ready), workflows };
    },
  };
}

function folderOf(workflow: string | WorkflowSpec): string | undefined {
  return typeof workflow === 'string' ? dirname(resolve(workflow)) : undefined;
}

type Loaded = Pick<ParsedWorkflow, 'spec'> & Partial<Pick<ParsedWorkflow, 'placeOf'>>;

async function loadAll(workflows: RuntimeOptions['workflows'], log: Logger): Promise<Loaded[]> {
  const loaded: Loaded[] = [];
  for (const workflow of workflows) {
    const { spec, warnings, placeOf } =
      typeof workflow === 'string'
        ? await loadWorkflow(workflow)
        : { spec: await loadSpec(workflow), warnings: [], placeOf: undefined };
    noteSecrets(secretsOf(spec));
    if (loaded.some((other) => other.spec.name === spec.name)) {
      const problem = { message: `two workflows are named "${spec.name}"`, hint: 'Give each its own name.' };
      throw new ContraflowError('WORKFLOW_INVALID', { ...problem, place: placeOf?.(['name']) });
    }
    for (const warning of warnings) log.warn({ workflow: spec.name }, formatProblem(warning));
    loaded.push({ spec, placeOf });
  }
  return loaded;
}
