import { setImmediate } from 'node:timers/promises';
import { compare } from '../../scaler/simulator/compare.js';
import type { Experiment, ExperimentResult } from '../../scaler/simulator/scenario.js';
import { counted, print, printJson, printNote, printWarnings, table } from '../output.js';
import { figure } from '../report/figure.js';
import { progressBar } from '../report/progress-bar.js';
import { reportFile } from '../report/report-file.js';
import { contendersOf } from './contenders.js';
import { experimentsOf, type SubjectOptions } from './experiments.js';
import { htmlReport } from './html-report.js';
import { rowsOf, summaryTable } from './summary.js';

export interface SimulateOptions extends SubjectOptions {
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
  const experiments = (await experimentsOf(scenario, options)).map((it) => (lag ? aimedAt(it, lag) : it));
  const contenders = await contendersOf(options.scheduler, options.params);
  const write = options.html === undefined ? undefined : await reportFile(options.html, options.force);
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
  if (options.json) printJson({ scenario, scale, seeds, results });
  else print([title, method, '', ...tableLines(results)].join('\n'));
  printWarnings(refusalsIn(results).map((message) => ({ message })));
  if (write) printNote(`Wrote the report to ${options.html}`);
}

function aimedAt(experiment: Experiment, lag: number): Experiment {
  const scenario: Experiment['scenario'] = (seed) => {
    const drawn = experiment.scenario(seed);
    return { ...drawn, workflows: drawn.workflows.map((workflow) => ({ ...workflow, objective: { lag } })) };
  };
  return { ...experiment, scenario };
}

function tableLines(results: ExperimentResult[]): string[] {
  const { header, cells } = summaryTable(rowsOf(results));
  // `table` rounds numbers to whole ones, so these are set to the right here.
  const text = (cell: string | number, column: number): string =>
    typeof cell === 'number' ? figure(cell).padStart(Math.max(7, header[column].length)) : cell;
  const isNumbers = (column: number): boolean => cells.some((row) => typeof row[column] === 'number');
  return table(
    header.map((title, column) => title.toUpperCase().padStart(isNumbers(column) ? 7 : 0)),
    cells.map((row) => row.map(text)),
  );
}

function refusalsIn(results: ExperimentResult[]): string[] {
  return results.flatMap(({ scenario, outcomes }) =>
    outcomes.flatMap(({ scheduler, run }) => {
      const first = run?.decisions.find(({ point }) => point === 'refused');
      return first ? `${scenario}: ${scheduler} kept its last plan at ${first.second} s: ${first.reason}` : [];
    }),
  );
}
