/** The way from a query's text to its plan. Only the main thread takes it, and only for a workflow that has a query. */

import type { SelectStmt } from 'libpg-query';
import { DAY } from '../../base/wall-clock.js';
import { call, type Expression, field, isSame, QueryError } from '../expression.js';
import { ANY_INPUT, type Query, type Step, stepsOf } from '../query.js';
import { bind } from './expressions.js';
import { assignKey, originOf } from './keys.js';
import { parseQuery } from './parse.js';
import type { Catalogue, Planner, Relation, WindowedOutput } from './relation.js';
import { planSelect } from './select.js';
import { nodesIn, wordsOf } from './tree.js';
import { projected } from './union.js';

export { parseQuery } from './parse.js';
export type { Catalogue, Input, WindowedOutput } from './relation.js';

export interface Planned {
  query: Query;
  /** The sources and services that it reads. */
  inputs: string[];
  tables: string[];
  /** By input, the path of the field that it takes for its records' time. */
  timeFields: Record<string, string[]>;
  warnings: Planner['warnings'];
  /** Set if its records are the results of windows. */
  output?: WindowedOutput;
}

const plannerFor = (catalogue: Catalogue): Planner => ({
  ...catalogue,
  subqueries: new Map(),
  select: planSelect,
  fields: new Map(),
  tables: new Set(),
  items: [],
  timed: [],
  warnings: [],
});

function planned(root: Step, { fields, tables, warnings, timed, inputOf }: Planner): Planned {
  const inputs = stepsOf(root).flatMap((step) => (step.kind === 'read' && step.input !== ANY_INPUT ? step.input : []));
  const query = JSON.parse(JSON.stringify({ key: assignKey(root), root, fields: [...fields.values()] })) as Query;
  if (inputs.map(inputOf).some((input) => input?.kind === 'service' && input.holdsBack)) query.revisableMs = DAY;
  const timeFields = timeFieldsOf([...timed, ...stepsOf(root).filter((step) => step.kind === 'retime')]);
  return { query, inputs: [...new Set(inputs)], tables: [...tables], warnings, timeFields };
}

/** Every name that may be one of its inputs, and some more. */
export function namesIn(statement: SelectStmt): string[] {
  const inWindows = nodesIn('RangeFunction', statement);
  return [
    ...nodesIn('RangeVar', statement).map(({ schemaname, relname }) => [schemaname ?? [], relname].flat().join('.')),
    ...nodesIn('FuncCall', inWindows).flatMap(({ args: [first] = [] }) => [
      ...nodesIn('ColumnRef', first).map(({ fields }) => wordsOf(fields).join('.')),
      ...nodesIn('A_Const', first).map(({ sval }) => String(sval?.sval)),
    ]),
  ];
}

/** Throws a `QueryError`. */
export function planQuery(statement: SelectStmt, catalogue: Catalogue): Planned {
  const planner = plannerFor(catalogue);
  const relation = planSelect(statement, planner);
  return { ...planned(projected(relation, statement.fromClause), planner), output: outputOf(relation) };
}

function outputOf({ columns, window, lagMs, identity }: Relation): WindowedOutput | undefined {
  const nameOf = (value: Expression | undefined): string | undefined =>
    columns.find((column) => isSame(column.value, value))?.name;
  const [start, end] = [nameOf(window?.start), nameOf(window?.end)];
  if (!window || window.time || (end === undefined && (start === undefined || !window.grid))) return undefined;
  const keys = identity?.map(nameOf);
  return { start, end, grid: window.grid, lagMs, keys: keys?.every((name) => name !== undefined) ? keys : undefined };
}

function timeFieldsOf(timed: Planner['timed']): Planned['timeFields'] {
  const origins = timed.flatMap(({ from, time }) =>
    Object.entries(originOf(from, time.kind === 'call' && time.args.length === 1 ? time.args[0] : time, false) ?? {}),
  );
  return Object.fromEntries(
    origins.flatMap(([input, value]) => (value.kind === 'field' ? [[input, value.path]] : [])).reverse(),
  );
}

const BEFORE_CONDITION = 'SELECT ';

export class ConditionError extends QueryError {
  constructor(
    readonly param: string,
    { message, at, hint }: QueryError,
  ) {
    super(message, at === undefined ? at : Math.max(0, at - BEFORE_CONDITION.length), hint);
  }
}

/** Plans the built-in service `alert`, whose params are expressions. Throws a `ConditionError`. */
export async function planAlert(
  params: { when: string; until?: string; by: string },
  catalogue: Catalogue,
): Promise<Planned> {
  const planner = plannerFor(catalogue);
  const from: Step = { kind: 'read', input: ANY_INPUT };
  const relation: Relation = { step: from, columns: [{ value: field([]) }], shape: '', times: [], lagMs: 0 };
  const expressionOf = async (param: keyof typeof params): Promise<Expression> => {
    try {
      const {
        targetList: [only, more] = [],
        op,
        limitOption,
        ...clauses
      } = await parseQuery(BEFORE_CONDITION + params[param]);
      const { val, name } = only && 'ResTarget' in only ? only.ResTarget : {};
      if (!val || more || name || Object.keys(clauses).length > 0)
        throw new QueryError('it must be one expression', 0, "Write one such as cargoC > 8 AND door = 'closed'.");
      // A place would count from the start of another text.
      return JSON.parse(
        JSON.stringify(bind(val, { relation, planner, clause: 'an alert' }), (key, part) =>
          key === 'at' ? undefined : part,
        ),
      );
    } catch (error) {
      throw error instanceof QueryError ? new ConditionError(param, error) : error;
    }
  };
  const when = await expressionOf('when');
  const until = params.until === undefined ? call('NOT', [when]) : await expressionOf('until');
  return planned(
    { kind: 'alert', name: `ALERT BY ${params.by}`, subkeys: [], from, keys: [await expressionOf('by')], when, until },
    planner,
  );
}
