/** A simulation's results: a table of means over seeds and problems, and a page that adds charts and decisions. */

import {
  type ExperimentResult,
  meanTotals,
  type Outcome,
  type Sample,
  type Totals,
} from '../../scaler/simulator/scenario.js';
import { barChart, chartGrid, html, htmlTable, lineChart, type Markup, page, type Series } from '../html-report.js';
import { figure, table } from '../output.js';

interface Row {
  scenario: string;
  /** Empty where a scenario has only one. */
  workflow: string;
  scheduler: string;
  totals: Totals;
}

export function tableLines(results: ExperimentResult[]): string[] {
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

function rowsOf(results: ExperimentResult[]): Row[] {
  const groups = new Map<string, Omit<Row, 'totals'> & { all: Totals[] }>();
  for (const { scenario, outcomes } of results) {
    const several = outcomes.some(({ workflow }) => workflow !== outcomes[0].workflow);
    for (const { scheduler, workflow, seeds } of outcomes) {
      const names = { scenario, scheduler, workflow: several ? workflow : '' };
      const key = JSON.stringify(names);
      groups.set(key, { ...names, all: [...(groups.get(key)?.all ?? []), ...seeds] });
    }
  }
  return [...groups.values()].map(({ all, ...names }) => ({ ...names, totals: meanTotals(all) }));
}

type Cell = string | number;

/** Columns that would say nothing, such as prices where all is free, are left out. */
function summaryTable(rows: Row[]): { header: string[]; cells: Cell[][] } {
  const all: [title: string, cell: (row: Row) => Cell, optional?: true][] = [
    ['Scenario', (row) => row.scenario],
    ['Scheduler', (row) => row.scheduler],
    ['Workflow', (row) => row.workflow, true],
    ['Cents/s after', ({ totals }) => totals.centsPerSecondAfter, true],
    ['Cents', ({ totals }) => totals.cents, true],
    ['Replica-s', ({ totals }) => totals.replicaSeconds],
    ['Peak', ({ totals }) => totals.peakReplicas],
    ['Changed', ({ totals }) => totals.resourcesChanged],
    ['Response s', ({ totals: { responseSeconds: it } }) => (it === undefined ? '' : Math.round(it * 10) / 10), true],
    ['Outside s', ({ totals }) => totals.secondsOutside],
    ['Worst lag s', ({ totals }) => totals.worstLagSeconds],
    ['Refused', ({ totals }) => totals.refusals, true],
  ];
  const columns = all.filter(([, cell, optional]) => !optional || rows.some(cell));
  return { header: columns.map(([title]) => title), cells: rows.map((row) => columns.map(([, cell]) => cell(row))) };
}

const MOST_DECISIONS = 200;
const BARS: [title: string, field: keyof Totals][] = [
  ['Cents a second at the end', 'centsPerSecondAfter'],
  ['Replica-seconds', 'replicaSeconds'],
  ['Resources bought or released', 'resourcesChanged'],
  ['Seconds outside the objective', 'secondsOutside'],
];

export function htmlReport(title: string, method: string, results: ExperimentResult[]): string {
  const { header, cells } = summaryTable(rowsOf(results));
  const scenarios = [...new Set(results.map(({ scenario }) => scenario))];
  const sections = scenarios.map((name) => section(results.filter(({ scenario }) => scenario === name)));
  return page(title, [html`<p>${method}</p>`, htmlTable(header, cells), ...sections]);
}

function section(results: ExperimentResult[]): Markup {
  const [{ scenario, description, outcomes }] = results;
  const rows = rowsOf(results);
  const parts = [...new Set(rows.map(({ workflow }) => workflow))].map((workflow) => {
    const own = rows.filter((row) => row.workflow === workflow);
    const bars = BARS.filter(([, field]) => own.some(({ totals }) => totals[field])).map(([title, field]) =>
      barChart(
        title,
        own.map(({ scheduler, totals }) => ({ name: scheduler, value: totals[field] ?? 0 })),
      ),
    );
    const runs = outcomes.filter((outcome) => outcome.run && (!workflow || outcome.workflow === workflow));
    return [workflow ? html`<h3>${workflow}</h3>` : '', chartGrid(bars), runs.length > 0 ? firstRun(runs) : ''];
  });
  const each = results.length > 1 ? results.map(problemTable) : '';
  return html`<h2>${scenario}</h2><p>${description}</p>${parts}${each}`;
}

function problemTable(result: ExperimentResult): Markup {
  const { header, cells } = summaryTable(rowsOf([result]));
  return html`<details><summary>${result.subject ?? ''}</summary>${htmlTable(header, cells)}</details>`;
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
