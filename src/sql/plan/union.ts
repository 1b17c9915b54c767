/** Plans UNION ALL, and the step that makes a query's records. */

import type { SelectStmt } from 'libpg-query';
import { call, constant, type Expression, field, isSame } from '../expression.js';
import type { Output, Project, Revision, Step } from '../query.js';
import type { Planner, Relation } from './relation.js';
import { refuse } from './tree.js';

/** The columns in which a union's rows bring what is known of their revisions. No query can write these names. */
const [ID, REVISED, END] = ['\0id', '\0revised', '\0end'];
const REVISION: Revision = { id: field([ID]), revised: field([REVISED]), end: field([END]) };

export function projected({ step, columns, revision, table }: Relation, where: unknown): Project {
  if (table)
    refuse(
      `"${table.name}" is a table, so nothing would drive this query`,
      where,
      'Start with a source or a service, and JOIN the table to it.',
    );
  return {
    kind: 'project',
    from: step,
    columns: columns.map(({ name, value, table }) => ({ name, value, table })),
    revised: revision?.revised,
  };
}

export function planUnion(statement: SelectStmt, planner: Planner): Relation {
  const { op, all, larg = {}, rarg = {} } = statement;
  if (op !== 'SETOP_UNION' || !all) {
    const name = String(op).replace('SETOP_', '');
    refuse(
      `${name} would keep every row for ever`,
      rarg,
      name === 'UNION' ? 'Write UNION ALL.' : 'Write a join within a window.',
    );
  }
  const sides = [larg, rarg].map((side) => planner.select(side, planner));
  const [first, second] = sides;
  const names = first.columns.map(({ name }) => name);
  if (
    names.length !== second.columns.length ||
    names.some((name, at) => (name === undefined) !== (second.columns[at].name === undefined))
  ) {
    refuse('the two sides of UNION ALL must have as many columns, with any * in the same place', rarg);
  }

  // With a *, the names are not known, so the rows are the records themselves.
  const isOpen = names.includes(undefined);
  const hasRevisions = !isOpen && sides.some(({ revision }) => revision);
  const from = sides.map((side, at): Step => {
    const step = projected(side, at === 0 ? larg : rarg);
    const columns: Output[] = step.columns.map((column, place) => ({ ...column, name: names[place] }));
    if (!hasRevisions) return { ...step, columns };
    const { id, revised, end } = side.revision ?? { id: constant(null), revised: constant(false), end: constant(null) };
    const tagged = call('||', [constant(`${at} `), id]);
    return {
      ...step,
      revised: undefined,
      columns: [...columns, { name: ID, value: tagged }, { name: REVISED, value: revised }, { name: END, value: end }],
    };
  });

  /** The union's column for what each side has in the same place, if there is one. */
  const columnFor = (values: (Expression | undefined)[]): Expression | undefined => {
    const place = names.findIndex((_, at) =>
      sides.every(({ columns }, side) => isSame(columns[at].value, values[side])),
    );
    if (place >= 0) return field([], [names[place] as string]);
    const [a, b] = values;
    const isOfStars = sides.every(({ columns }, side) =>
      columns.some(
        ({ name, value }) =>
          name === undefined && a?.kind === 'field' && isSame({ ...value, path: a.path } as Expression, values[side]),
      ),
    );
    return isOfStars && a?.kind === 'field' && b ? field([], a.path) : undefined;
  };
  const [start, end] = (['start', 'end'] as const).map((bound) =>
    columnFor(sides.map(({ window }) => window?.[bound])),
  );
  const { grid } = first.window ?? {};
  const isOneGrid = JSON.stringify(grid) === JSON.stringify(second.window?.grid);
  const last =
    end ?? (start && grid && isOneGrid && !grid.timezone ? call('+', [start, constant(grid.size)]) : undefined);
  const isTrusted = sides.some(({ timeHint }) => timeHint === undefined);
  return {
    step: { kind: 'union', from },
    columns: isOpen ? [{ value: field([]) }] : names.map((name) => ({ name, value: field([], [name as string]) })),
    shape: `UNION(${names.map((name) => name ?? '*')})`,
    times: first.times.flatMap((a) => second.times.flatMap((b) => columnFor([a, b]) ?? [])),
    timeHint: isTrusted ? undefined : 'Each side of UNION ALL must select its own time in that place.',
    lagMs: Math.max(first.lagMs, second.lagMs),
    window: last && { start: start ?? constant(null), end: last, grid: isOneGrid ? grid : undefined },
    revision: hasRevisions ? REVISION : undefined,
    updates: first.updates || second.updates,
  };
}
