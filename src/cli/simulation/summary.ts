/** The table of a simulation: a row for each scenario, workflow and scheduler, as a mean over seeds and problems. */
import { type ExperimentResult, meanTotals, type Totals } from '../../scaler/simulator/scenario.js';

export interface Row {
  scenario: string;
  /** Empty where a scenario has only one. */
  workflow: string;
  scheduler: string;
  totals: Totals;
}

export function rowsOf(results: ExperimentResult[]): Row[] {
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
export function summaryTable(rows: Row[]): { header: string[]; cells: Cell[][] } {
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
