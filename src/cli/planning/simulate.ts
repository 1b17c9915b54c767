/** The `simulate` command: it compares schedulers on experiments, and reports the means in a table and with charts. */

import { existsSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { basename, dirname, extname, isAbsolute, join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import type { ContraflowError } from '../../base/errors.js';
import { openScheduler } from '../../scaler/open-scheduler.js';
import { SCHEDULER_NAMES } from '../../scaler/schedulers/built-in.js';
import {
  type Contender,
  compare,
  type Experiment,
  type ExperimentResult,
  meanTotals,
  type Outcome,
} from '../../scaler/simulator/compare.js';
import {
  type ChangeKind,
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
import { parseScenario } from '../../scaler/simulator/scenario-file.js';
import type { Sample, Totals } from '../../scaler/simulator/simulate.js';
import { isRecord } from '../../workflow/field-reader.js';
import { isSchedulerModule } from '../../workflow/scheduling.js';
import { suggestOrList } from '../../workflow/suggest.js';
import {
  barChart,
  chartGrid,
  checkReportFile,
  html,
  htmlTable,
  lineChart,
  type Markup,
  page,
  type ReportFlags,
  type Series,
} from '../html-report.js';
import { usageError } from '../options.js';
import {
  type Cell,
  counted,
  figure,
  holdsNumbers,
  printNote,
  printResult,
  printWarnings,
  progressBar,
  type Table,
  table,
} from '../output.js';
import { loadModel, type ModelOptions, readText } from './model.js';

export interface SimulateOptions extends ModelOptions, ReportFlags {
  problem?: string[];
  live?: boolean;
  scheduler?: string[];
  params?: Record<string, unknown>;
  lag?: number;
  seeds: number;
  seed: number;
}

export async function runSimulate(scenario: string, options: SimulateOptions): Promise<void> {
  const { lag, scale = 1 } = options;
  const experiments = (await experimentsOf(scenario, options)).map((it) => (lag ? withLagObjective(it, lag) : it));
  const contenders = await contendersOf(options.scheduler, options.params);
  await checkReportFile(options);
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
  if (options.html !== undefined) await writeFile(options.html, htmlReport(title, method, results));
  printResult(options, { scenario, scale, seeds, results }, () => [title, method, '', ...tableLines(results)]);
  printWarnings(refusalsIn(results));
  if (options.html) printNote(`Wrote the report to ${options.html}`);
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
    throw usageError(`there is no scenario "${file}"`, suggestOrList(file, SCENARIO_NAMES));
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
    throw usageError(`there is no scheduler "${unknown}"`, suggestOrList(unknown, SCHEDULER_NAMES));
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

/** The means over the seeds and problems. `workflow` is empty where a scenario has only one. */
type Row = RowNames & Totals;
type RowNames = { scenario: string; scheduler: string; workflow: string };

function tableLines(results: ExperimentResult[]): string[] {
  const [header, cells] = summaryTable(results);
  // `table` rounds numbers to whole ones, so these are set to the right here.
  const titles = header.map((title, column) => title.toUpperCase().padStart(holdsNumbers(cells, column) ? 7 : 0));
  const text = (cell: Cell, column: number): string =>
    typeof cell === 'number' ? figure(cell).padStart(titles[column].length) : cell;
  const rows = cells.map((row) => row.map(text));
  return table(titles, rows);
}

function rowsOf(results: ExperimentResult[]): Row[] {
  const groups = new Map<string, RowNames & { all: Totals[] }>();
  for (const { scenario, outcomes } of results) {
    const several = outcomes.some(({ workflow }) => workflow !== outcomes[0].workflow);
    for (const { scheduler, workflow, seeds } of outcomes) {
      const names = { scenario, scheduler, workflow: several ? workflow : '' };
      const key = JSON.stringify(names);
      groups.set(key, { ...names, all: [...(groups.get(key)?.all ?? []), ...seeds] });
    }
  }
  return [...groups.values()].map(({ all, ...names }) => ({ ...names, ...meanTotals(all) }));
}

/** Columns that would say nothing, such as prices where all is free, are left out. */
function summaryTable(results: ExperimentResult[]): Table {
  const rows = rowsOf(results);
  const all: [title: string, cell: (row: Row) => Cell, optional?: true][] = [
    ['Scenario', (row) => row.scenario],
    ['Scheduler', (row) => row.scheduler],
    ['Workflow', (row) => row.workflow, true],
    ['Cents/s after', (row) => row.centsPerSecondAfter, true],
    ['Cents', (row) => row.cents, true],
    ['Replica-s', (row) => row.replicaSeconds],
    ['Peak', (row) => row.peakReplicas],
    ['Changed', (row) => row.resourcesChanged],
    ['Response s', ({ responseSeconds: it }) => (it === undefined ? '' : Math.round(it * 10) / 10), true],
    ['Outside s', (row) => row.secondsOutside],
    ['Worst lag s', (row) => row.worstLagSeconds],
    ['Refused', (row) => row.refusals, true],
  ];
  const columns = all.filter(([, cell, optional]) => !optional || rows.some(cell));
  return [columns.map(([title]) => title), rows.map((row) => columns.map(([, cell]) => cell(row)))];
}

const MOST_DECISIONS = 200;
const BARS: [title: string, field: keyof Totals][] = [
  ['Cents a second at the end', 'centsPerSecondAfter'],
  ['Replica-seconds', 'replicaSeconds'],
  ['Resources bought or released', 'resourcesChanged'],
  ['Seconds outside the objective', 'secondsOutside'],
];

function htmlReport(title: string, method: string, results: ExperimentResult[]): string {
  const scenarios = [...new Set(results.map(({ scenario }) => scenario))];
  const sections = scenarios.map((name) => section(results.filter(({ scenario }) => scenario === name)));
  return page(title, [html`<p>${method}</p>`, htmlTable(...summaryTable(results)), ...sections]);
}

function section(results: ExperimentResult[]): Markup {
  const [{ scenario, description, outcomes }] = results;
  const rows = rowsOf(results);
  const parts = [...new Set(rows.map(({ workflow }) => workflow))].map((workflow) => {
    const own = rows.filter((row) => row.workflow === workflow);
    const bars = BARS.flatMap(([title, field]) => {
      const values = own.map((row) => ({ name: row.scheduler, value: row[field] ?? 0 }));
      return values.some(({ value }) => value) ? barChart(title, values) : [];
    });
    const runs = outcomes.filter((outcome) => outcome.run && (!workflow || outcome.workflow === workflow));
    return [workflow ? html`<h3>${workflow}</h3>` : '', chartGrid(bars), runs.length > 0 ? firstRun(runs) : ''];
  });
  const each = results.length > 1 ? results.map(problemTable) : '';
  return html`<h2>${scenario}</h2><p>${description}</p>${parts}${each}`;
}

function problemTable(result: ExperimentResult): Markup {
  return html`<details><summary>${result.subject ?? ''}</summary>${htmlTable(...summaryTable([result]))}</details>`;
}

function firstRun(outcomes: Outcome[]): Markup {
  const { objective, changes = [] } = outcomes[0].run ?? {};
  const over = (field: Exclude<keyof Sample, 'met'>): Series[] =>
    outcomes.map(({ scheduler, run }) => ({
      name: scheduler,
      points: run?.samples.map((sample) => [sample.second, sample[field]]) ?? [],
    }));
  const limit = (value?: number): { name: string; value: number } | undefined =>
    value === undefined ? undefined : { name: 'objective', value };
  const charts = [
    { title: 'Input, units a second', series: [{ ...over('rate')[0], name: 'all sources' }] },
    { title: 'Replicas', series: over('replicas') },
    { title: 'Lag, seconds', series: over('lagSeconds'), limit: limit(objective?.lag && objective.lag / 1000) },
    { title: 'Throughput, units a second', series: over('throughput'), limit: limit(objective?.throughput) },
    { title: 'Cents a second', series: over('centsPerSecond') },
  ].filter(({ series }) => series.some(({ points }) => points.some(([, value]) => value > 0)));
  const happened = changes.map(({ second, description }) => ` At ${second} s: ${description}`);
  const lines = chartGrid(charts.map((chart) => lineChart({ ...chart, xLabel: 'seconds' })));
  return html`<p>The first seed's run.${happened}</p>${lines}${outcomes.map(decisionTable)}`;
}

function decisionTable({ scheduler, run }: Outcome): Markup {
  const decisions = run?.decisions ?? [];
  const rows = decisions
    .slice(0, MOST_DECISIONS)
    .map(({ second, point, bought, released, reason }) => [second, point, bought, released, reason]);
  const shown = rows.length < decisions.length ? `the first ${rows.length} of ${decisions.length}` : rows.length;
  const listed = htmlTable(['Second', 'Cause', 'Bought', 'Released', 'Reason'], rows);
  return html`<details><summary>Decisions of ${scheduler} (${shown})</summary>${listed}</details>`;
}
