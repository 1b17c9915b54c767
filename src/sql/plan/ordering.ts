/** Plans ORDER BY, LIMIT and OFFSET, which only a query of a file can have. */

import type { Node, SelectStmt } from 'libpg-query';
import { allOf, call, constant } from '../expression.js';
import type { AnalyticCall, SortKey } from '../query.js';
import { sortKeyOf } from './aggregate-calls.js';
import { bind, wholeNumber } from './expressions.js';
import { limitRanks, overAt, planOver } from './over.js';
import { filtered, type Planner, type Relation } from './relation.js';
import { nodeOf, refuse } from './tree.js';

/** A union is ordered by its own columns, or by their places. */
export function orderOfUnion(relation: Relation, { sortClause = [] }: SelectStmt, planner: Planner): SortKey[] {
  return sortClause.map((node) => {
    const written = nodeOf('SortBy', node);
    const place = nodeOf('A_Const', written?.node);
    if (!place) return sortKeyOf(written, bind(written?.node as Node, { relation, planner, clause: 'ORDER BY' }));
    const column = relation.columns[(place.ival?.ival ?? 0) - 1];
    return column?.name === undefined
      ? refuse('this names no known column', node, 'Write its name.')
      : sortKeyOf(written, column.value);
  });
}

/** It numbers the rows at the end of the input. */
export function sorted(
  input: Relation,
  order: SortKey[],
  { sortClause, limitCount, limitOffset, limitOption }: SelectStmt,
  planner: Planner,
): Relation {
  const where = sortClause ?? limitCount ?? limitOffset;
  if (!where) return input;
  if (!planner.final || limitOption === 'LIMIT_OPTION_WITH_TIES') {
    const hint =
      'For the top rows of each window, number them with ROW_NUMBER() OVER (PARTITION BY window_start ORDER BY …) in a subquery, and filter that.';
    refuse(`a stream has no end, so it cannot take ${sortClause ? 'ORDER BY' : 'LIMIT'}`, where, hint);
  }
  const scope = { relation: input, planner, clause: 'LIMIT' };
  const skipped = limitOffset ? wholeNumber(limitOffset, scope, 'OFFSET') : 0;
  const count =
    limitCount && !nodeOf('A_Const', limitCount)?.isnull ? wholeNumber(limitCount, scope, 'LIMIT') : undefined;
  const written: AnalyticCall = {
    name: '',
    function: 'row_number',
    args: [],
    distinct: false,
    order: [],
    frame: { unit: 'rows' },
  };
  const { relation, lift } = planOver(input, [{ partition: [], order, written }], planner);
  const rank = lift(overAt(0));
  const conditions = [
    call('>', [rank, constant(skipped)]),
    ...(count === undefined ? [] : [call('<=', [rank, constant(skipped + count)])]),
  ];
  for (const condition of conditions) limitRanks(relation.step, condition);
  return filtered(relation, allOf(conditions));
}
