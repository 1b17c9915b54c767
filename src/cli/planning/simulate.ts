/** The `simulate` command: it turns the flags into experiments and schedulers, and compares the schedulers. */

import { existsSync } from 'node:fs';
import { basename, dirname, extname, isAbsolute, join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import type { ContraflowError } from '../../base/errors.js';
import { openScheduler } from '../../scaler/open-scheduler.js';
import { SCHEDULER_NAMES } from '../../scaler/schedulers/built-in.js';
import type { ChangeKind } from '../../scaler/simulator/changes.js';
import { type Contender, compare } from '../../scaler/simulator/compare.js';
import {
  changeExperiment,
  federation,
  GROUPS,
  SCENARIO_NAMES,
  type Subject,
  steady,
  TRACE_NAMES,
  type TraceName,
  trace,
} from '../../scaler/simulator/experiments.js';
import type { Experiment, ExperimentResult } from '../../scaler/simulator/scenario.js';
import { parseScenario } from '../../scaler/simulator/scenario-file.js';
import { isRecord } from '../../workflow/field-reader.js';
import { isSchedulerModule } from '../../workflow/scheduling.js';
import { suggestOrList } from '../../workflow/suggest.js';
import { reportFile } from '../html-report.js';
import { usageError } from '../options.js';
import { counted, printNote, printResult, printWarnings, progressBar } from '../output.js';
import { loadModel, type ModelOptions, readText } from './model.js';
import { htmlReport, tableLines } from './simulation-report.js';

export interface SimulateOptions extends ModelOptions {
  problem?: string[];
  live?: boolean;
  scheduler?: string[];
  params?: Record<string, unknown>;
  lag?: number;
  seeds: number;
  seed: number;
  html?: string;
  force?: boolean;
}

export async function runSimulate(scenario: string, options: SimulateOptions): Promise<void> {
  const { lag, scale = 1 } = options;
  const experiments = (await experimentsOf(scenario, options)).map((it) => (lag ? withLagObjective(it, lag) : it));
  const contenders = await contendersOf(options.scheduler, options.params);
  const write = await reportFile(options);
  const subjects = [...new Set(experiments.flatMap(({ subject }) => subject ?? []))];
  const seeds = Array.from({ length: options.seeds }, (_, index) => options.seed + index);
  const bar = progressBar();
  const results = await compare(experiments, contenders, {
    seeds,
    keepRuns: subjects.length <= 1,
    clock: () => performance.now(),
    onProgress: (done, label) => {
      bar.show(done, label);
      return setImmediate();
    },
  }).finally(() => bar.clear());

  const on = subjects.length > 1 ? counted(subjects.length, 'problem') : subjects[0];
  const title = `${scenario}${on ? ` on ${on}` : ''}${scale === 1 ? '' : ` at ${scale} times the input`}`;
  const method = `Simulated. Means over ${counted(seeds.length, 'seed')}${subjects.length > 1 ? ` and ${on}` : ''}.`;
  await write?.(htmlReport(title, method, results));
  printResult(options, { scenario, scale, seeds, results }, () => [title, method, '', ...tableLines(results)]);
  printWarnings(refusalsIn(results));
  if (write) printNote(`Wrote the report to ${options.html}`);
}

function withLagObjective(experiment: Experiment, lag: number): Experiment {
  const scenario: Experiment['scenario'] = (seed) => {
    const drawn = experiment.scenario(seed);
    return { ...drawn, workflows: drawn.workflows.map((workflow) => ({ ...workflow, objective: { lag } })) };
  };
  return { ...experiment, scenario };
}

function refusalsIn(results: ExperimentResult[]): string[] {
  return results.flatMap(({ scenario, outcomes }) =>
    outcomes.flatMap(({ scheduler, run }) => {
      const first = run?.decisions.find(({ point }) => point === 'refused');
      return first ? `${scenario}: ${scheduler} kept its last plan at ${first.second} s: ${first.reason}` : [];
    }),
  );
}

async function experimentsOf(scenario: string, options: SimulateOptions): Promise<Experiment[]> {
  if (!SCENARIO_NAMES.includes(scenario)) return fromFile(scenario, options);
  const names = Object.hasOwn(GROUPS, scenario) ? GROUPS[scenario] : [scenario];
  const isTrace = TRACE_NAMES.includes(names[0] as TraceName);
  if (GROUPS.federation.includes(names[0])) {
    if (namesModel(options) || options.catalogue) throw ownModel(scenario);
    return names.map((name) => federation(name === 'federation-remote', options.scale));
  }
  if (isTrace && !namesModel(options) && !options.catalogue) {
    return names.map((name) => trace(name as TraceName, undefined, options.scale));
  }
  const subjects = await subjectsOf(options);
  const experiment = (name: string, subject: Subject): Experiment => {
    if (isTrace) return trace(name as TraceName, subject);
    return name === 'steady' ? steady(subject) : changeExperiment(name as ChangeKind, subject);
  };
  return names.flatMap((name) => subjects.map((subject) => experiment(name, subject)));
}

function namesModel({ problem, live, url, workflow, dataDir }: SimulateOptions): boolean {
  return (problem ?? live ?? url ?? workflow ?? dataDir) !== undefined;
}

function ownModel(scenario: string): ContraflowError {
  return usageError(`${scenario} names its own workflows, so it takes no other`);
}

async function subjectsOf(options: SimulateOptions): Promise<Subject[]> {
  if (options.problem && options.live) throw usageError('Give --problem or --live, not both');
  const subjects: Subject[] = [];
  for (const file of options.problem ?? [undefined]) subjects.push(await subjectOf(file, options));
  return subjects;
}

async function subjectOf(file: string | undefined, options: ModelOptions): Promise<Subject> {
  const subject = await loadModel(file, options);
  const { sources, services } = subject.model;
  const warnings = services
    .filter(({ mi }) => mi === undefined)
    .map(({ name }) => `"${name}" has no measured cost yet, so it is taken to keep up with any rate`);
  if (sources.every(({ rate }) => rate === 0))
    warnings.push(`nothing enters "${subject.name}", so no load is simulated`);
  printWarnings(warnings);
  return subject;
}

async function fromFile(file: string, options: SimulateOptions): Promise<Experiment[]> {
  if (!/[./\\]/.test(file) && !existsSync(file)) {
    const hint = suggestOrList(file, SCENARIO_NAMES);
    throw usageError(`there is no scenario "${file}"`, hint);
  }
  const { problems, experiment } = parseScenario(await readText(file), file);
  const { scale, catalogue, replicaMips } = options;
  const own: (Subject | undefined)[] = [];
  for (const problem of problems) {
    const path = problem === undefined || isAbsolute(problem) ? problem : join(dirname(file), problem);
    own.push(path === undefined ? undefined : await subjectOf(path, { scale, catalogue, replicaMips }));
  }
  const name = basename(file, extname(file));
  if (own.every((subject) => subject !== undefined)) {
    if (namesModel(options)) throw ownModel(file);
    return [experiment(name, own)];
  }
  const on = (given: Subject): Subject[] => own.map((subject) => subject ?? given);
  return (await subjectsOf(options)).map((given) => ({ ...experiment(name, on(given)), subject: given.name }));
}

/** These draw nothing at random, so one plan serves every seed. */
const UNSEEDED = ['adaptive', 'baseline', 'fair-share', 'threshold'];

/** The schedulers that the command line names, each with its params. */
export async function contendersOf(
  given = SCHEDULER_NAMES,
  params: Record<string, unknown> = {},
): Promise<Contender[]> {
  const names = [...new Set(given.flatMap((name) => (name === 'all' ? SCHEDULER_NAMES : [name])))];
  const unknown = names.find((name) => !isSchedulerModule(name) && !SCHEDULER_NAMES.includes(name));
  if (unknown !== undefined) {
    const hint = suggestOrList(unknown, SCHEDULER_NAMES);
    throw usageError(`there is no scheduler "${unknown}"`, hint);
  }
  const byName = names.length === 1 && !isRecord(params[names[0]]) ? { [names[0]]: params } : params;
  const unchosen = Object.keys(byName).find((name) => !names.includes(name) || !isRecord(byName[name]));
  if (unchosen !== undefined) {
    throw usageError(
      `"${unchosen}" in --params is not a chosen scheduler with its params`,
      `With several schedulers, write --params '{"threshold": {"upper": 4}}'.`,
    );
  }
  const contenders = names.map((name): Contender => {
    const open: Contender['open'] = (seed) =>
      openScheduler(name, { params: byName[name] as Record<string, unknown> | undefined, seed });
    if (isSchedulerModule(name)) return { name, open };
    return { name, open, planKey: (seed) => (UNSEEDED.includes(name) ? 0 : seed) };
  });
  // Bad params or a broken module should not wait for their turn in a long comparison.
  for (const { open } of contenders) await (await open(1)).close?.();
  return contenders;
}
