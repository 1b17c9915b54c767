/** Turns the command line's scenario and model into experiments. */
import { existsSync } from 'node:fs';
import { basename, dirname, extname, isAbsolute, join } from 'node:path';
import { ContraflowError } from '../../base/errors.js';
import type { ChangeKind } from '../../scaler/simulator/changes.js';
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
import type { Experiment } from '../../scaler/simulator/scenario.js';
import { parseScenario } from '../../scaler/simulator/scenario-file.js';
import { suggestOrList } from '../../workflow/suggest.js';
import { printWarnings } from '../output.js';
import { loadModel, readText } from '../planning/load-model.js';
import type { ModelOptions } from '../planning/model-options.js';

export interface SubjectOptions extends ModelOptions {
  problem?: string[];
  live?: boolean;
}

export async function experimentsOf(scenario: string, options: SubjectOptions): Promise<Experiment[]> {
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

function namesModel({ problem, live, url, workflow, dataDir }: SubjectOptions): boolean {
  return (problem ?? live ?? url ?? workflow ?? dataDir) !== undefined;
}

function ownModel(scenario: string): ContraflowError {
  return new ContraflowError('BAD_REQUEST', `${scenario} names its own workflows, so it takes no other`);
}

async function subjectsOf(options: SubjectOptions): Promise<Subject[]> {
  if (options.problem && options.live) throw new ContraflowError('BAD_REQUEST', 'Give --problem or --live, not both');
  const subjects: Subject[] = [];
  for (const file of options.problem ?? [undefined]) subjects.push(await subjectOf(file, options));
  return subjects;
}

async function subjectOf(file: string | undefined, options: ModelOptions): Promise<Subject> {
  const subject = await loadModel(file, options);
  const { sources, services } = subject.model;
  const doubts = services
    .filter(({ mi }) => mi === undefined)
    .map(({ name }) => `"${name}" has no measured cost yet, so it is taken to keep up with any rate`);
  if (sources.every(({ rate }) => rate === 0)) doubts.push(`nothing enters "${subject.name}", so no load is simulated`);
  printWarnings(doubts.map((message) => ({ message })));
  return subject;
}

async function fromFile(file: string, options: SubjectOptions): Promise<Experiment[]> {
  if (!/[./\\]/.test(file) && !existsSync(file)) {
    const hint = suggestOrList(file, SCENARIO_NAMES);
    throw new ContraflowError('BAD_REQUEST', { message: `there is no scenario "${file}"`, hint });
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
