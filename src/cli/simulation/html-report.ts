/** A simulation as a page: the table, and for each scenario its totals, its first run and that run's decisions. */
import type { ExperimentResult, Outcome, Sample, Totals } from '../../scaler/simulator/scenario.js';
import { barChart, lineChart, type Series } from '../report/charts.js';
import { html, type Markup } from '../report/markup.js';
import { chartGrid, htmlTable, page } from '../report/page.js';
import { rowsOf, summaryTable } from './summary.js';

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
  const table = htmlTable(['Second', 'Cause', 'Bought', 'Released', 'Reason'], rows);
  return html`<details><summary>Decisions of ${scheduler} (${shown})</summary>${table}</details>`;
}
