/** Plans UNION ALL, and the step that makes a query's records. */

import type { SelectStmt } from 'libpg-query';
import { call, constant, type Expression, field, isSame } from '../expression.js';
import type { Project, Revision } from '../query.js';
import { boundOf, memberOf, type Planner, type Relation, wrapped } from './relation.js';
import { refuse } from './tree.js';

const TAGS: Revision = { id: field(['id']), revised: field(['revised']), end: field(['end']) };
const NEVER_REVISED: Revision = { id: constant(null), revised: constant(false), end: constant(null) };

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

  const hasRevisions = sides.some(({ revision }) => revision);
  const from = sides.map((side, at): Project => {
    const step = projected(side, at === 0 ? larg : rarg);
    const columns = step.columns.map((column, place) => ({ ...column, name: names[place] }));
    const { revision = NEVER_REVISED } = side;
    // The two sides may have results for one window and key.
    const tags = { ...revision, id: call('||', [constant(`${at} `), revision.id]) };
    return { kind: 'project', from: step.from, columns, ...(hasRevisions && { tags }) };
  });
  const relation: Relation = {
    step: { kind: 'union', from },
    // With a *, the names are not known.
    columns: names.includes(undefined)
      ? [{ value: field([]) }]
      : names.map((name) => ({ name, value: field([], [name as string]) })),
    shape: `UNION(${names.map((name) => name ?? '*')})`,
    updates: first.updates || second.updates,
    ...timesOfBoth(first, second),
  };
  return hasRevisions ? { ...wrapped(relation, 'row'), shape: `TAGGED ${relation.shape}`, revision: TAGS } : relation;
}

/** The union's column for what each side has in the same place, if there is one. */
function columnFor(sides: Relation[], values: (Expression | undefined)[]): Expression | undefined {
  const named = sides[0].columns.find((_, at) =>
    sides.every(({ columns }, side) => isSame(columns[at].value, values[side])),
  );
  if (named?.name !== undefined) return field([], [named.name]);
  const [own] = values;
  if (own?.kind !== 'field') return undefined;
  const isInStars = sides.every(({ columns }, side) =>
    columns.some(({ name, value }) => name === undefined && isSame(memberOf(value, own.path), values[side])),
  );
  return isInStars ? field([], own.path) : undefined;
}

function timesOfBoth(first: Relation, second: Relation): Pick<Relation, 'times' | 'timeHint' | 'lagMs' | 'window'> {
  const sides = [first, second];
  const [start, end] = (['start', 'end'] as const).map((bound) =>
    columnFor(
      sides,
      sides.map(({ window }) => window?.[bound]),
    ),
  );
  const { grid } = first.window ?? {};
  const isOneGrid = JSON.stringify(grid) === JSON.stringify(second.window?.grid);
  const last = end ?? (start && grid && isOneGrid ? boundOf('end', start, grid) : undefined);
  const isTrusted = sides.some(({ timeHint }) => timeHint === undefined);
  return {
    times: first.times.flatMap((a) => second.times.flatMap((b) => columnFor(sides, [a, b]) ?? [])),
    timeHint: isTrusted ? undefined : 'Each side of UNION ALL must select its own time in that place.',
    lagMs: Math.max(first.lagMs, second.lagMs),
    window: last && { start: start ?? constant(null), end: last, grid: isOneGrid ? grid : undefined },
  };
}
