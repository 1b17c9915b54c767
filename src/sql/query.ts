/**
 * A planned query: a tree of steps, each of which is one of the operators. It is stored in the service's bundle, so
 * these shapes are a stored format.
 */

import type { Expression } from './expression.js';

export interface Query {
  root: Step;
  /** By input, the values that make a record's key. They are what all steps with state group by. */
  key: Record<string, Expression[]>;
  /** The paths that it reads in records and in the rows of tables. */
  fields: string[][];
  /** Set if its input may be far behind the watermark. Its windows then take records for so long after they close. */
  revisableMs?: number;
}

export type Step = Read | Filter | Project | Retime | Hop | Lookup | Union | Stateful;
export type Stateful = Aggregation | Analysis | Join | Alert;

/** Stands for every input. No edge can have this name. */
export const ANY_INPUT = '';

export interface Read {
  kind: 'read';
  input: string;
  /** The field that is given the record's event time. With `unlessSet`, only a record that lacks it is. */
  time?: { path: string[]; unlessSet?: true };
}

export interface Filter {
  kind: 'filter';
  from: Step;
  where: Expression;
}

export interface Output {
  /** Left out: each field of the value is a column. */
  name?: string;
  value: Expression;
  /** What it was read from. It stands before a name that an earlier column has. */
  table?: string;
}

/** Makes a record. No other step does, so what a step holds serves any later choice of columns. */
export interface Project {
  kind: 'project';
  from: Step;
  columns: Output[];
  revised?: Expression;
  /** Set for a side of a union that may be revised. It then gives `{ row, id, revised, end }`. */
  tags?: Revision;
}

/** Gives each row another event time. */
export interface Retime {
  kind: 'retime';
  from: Step;
  time: Expression;
  shiftMs: number;
}

export interface Grid {
  kind: 'grid';
  size: number;
  hop: number;
  timezone?: string;
}

/** Gives `{ row, start, end }` for each window that covers the row's event time. */
export interface Hop {
  kind: 'hop';
  from: Step;
  grid: Grid;
}

/** Gives `{ left, right }`, where `right` is a row of the table. */
export interface Lookup {
  kind: 'lookup';
  from: Step;
  table: string;
  /** The rows of the table that count. */
  where?: Expression;
  /** What must be equal, in the row and in the table's row. */
  keys: [Expression, Expression][];
  /** The first of `keys` is the table's own key. */
  byKey: boolean;
  on: Expression;
  outer: boolean;
}

export interface Union {
  kind: 'union';
  from: Step[];
}

interface Keyed {
  /** That of its state. It changes whenever a new version could not use that state. */
  name: string;
  /** The places among its keys of those that the service's key lacks. */
  subkeys: number[];
}

export type Window = Grid | { kind: 'session'; gap: number } | { kind: 'given'; end: Expression };

/** For rows that are results of windows, which may be given again. */
export interface Revision {
  /** NULL for a row that is no such result. */
  id: Expression;
  revised: Expression;
  end: Expression;
}

interface Partitioned extends Keyed {
  from: Step;
  keys: Expression[];
  /** How far its rows may be behind the watermark. */
  lagMs: number;
  revision?: Revision;
}

export interface SortKey {
  value: Expression;
  descending: boolean;
  nullsFirst: boolean;
}

export interface AggregateCall {
  /** That of its accumulator and of its result. */
  name: string;
  function: string;
  args: Expression[];
  distinct: boolean;
  where?: Expression;
  order: SortKey[];
  at?: number;
}

/** Where an aggregation's result has the values of its keys. */
export const KEYS = '$keys';

/** Gives a `WindowResult`, whose `value` has each aggregate by name. With no window, it gives `{ value }` for each row. */
export interface Aggregation extends Partitioned {
  kind: 'aggregate';
  window?: Window;
  aggregates: AggregateCall[];
}

/** Its ends count from the current row, backwards if they are negative. One that is left out is unbounded. */
export interface Frame {
  unit: 'rows' | 'range';
  start?: number;
  end?: number;
}

export interface AnalyticCall extends AggregateCall {
  frame: Frame;
  /** Its result is calculated with, so its argument must be a number. */
  isNumeric?: true;
}

/** The functions of one OVER clause. It gives `{ row, value }`, where `value` has each by name. */
export interface Analysis extends Partitioned {
  kind: 'analyse';
  /** When a partition is complete. Left out: never, and its rows are taken in order of event time before `order`. */
  end?: Expression;
  order: SortKey[];
  /** Takes the place of the event time in that order and in a RANGE. It must rise with the event time. */
  measure?: Expression;
  functions: AnalyticCall[];
  /** Only so many of a partition's first rows are wanted. */
  limit?: number;
}

/** Gives `{ left, right }` for rows whose event times are near enough. */
export interface Join extends Keyed {
  kind: 'join';
  left: Step;
  right: Step;
  keys: [Expression, Expression][];
  beforeMs: number;
  afterMs: number;
  on: Expression;
  outer?: 'left' | 'full';
}

/** The built-in service `alert`. Its durations are params. */
export interface Alert extends Keyed {
  kind: 'alert';
  from: Step;
  keys: [Expression];
  when: Expression;
  until: Expression;
}

export const isStateful = (step: Step): step is Stateful => 'subkeys' in step;

export function inputsOf(step: Step): Step[] {
  if (step.kind === 'read') return [];
  return step.kind === 'join' ? [step.left, step.right] : [step.from].flat();
}

/** Upstream first. */
export const stepsOf = (step: Step): Step[] => [...inputsOf(step).flatMap(stepsOf), step];
