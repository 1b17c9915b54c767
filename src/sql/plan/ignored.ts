/** PostgreSQL's grammar has much that means nothing to the planner. None of it may pass without a word. */

import type { SelectStmt } from 'libpg-query';
import { type Kinds, type NodeOf, nodeOf, nodesIn, refuse, startOf, wordsOf } from './tree.js';

type Rule = (statement: SelectStmt) => void;

/** `find` gives the part of the node that is at fault, if any is. */
function rule<Kind extends Kinds>(
  kind: Kind,
  find: (node: NodeOf<Kind>) => unknown,
  message: string,
  hint: string,
): Rule {
  return (statement) => {
    for (const node of nodesIn(kind, { SelectStmt: statement })) {
      const found = find(node);
      if (found) refuse(message, startOf(found) ?? node, hint);
    }
  };
}

/** The sides of a union are not nodes. */
const withSides = (select: SelectStmt | undefined): SelectStmt[] =>
  select ? [select, ...withSides(select.larg), ...withSides(select.rarg)] : [];

const ofSelect = (find: (select: SelectStmt) => unknown, message: string, hint: string): Rule =>
  rule('SelectStmt', (select) => withSides(select).map(find).find(Boolean), message, hint);

function repeated<Named>(all: Named[], nameOf: (one: Named) => string | undefined): Named | undefined {
  const names = all.map(nameOf);
  return all.find((_, at) => names.indexOf(names[at]) < at);
}

const LEAVE_OUT = 'Leave it out.';
const RENAME = 'Give each its own name.';

const RULES: Rule[] = [
  ofSelect(({ intoClause }) => intoClause, 'a query cannot write INTO a table', 'Add a sink that reads this service.'),
  ofSelect(({ lockingClause }) => lockingClause, 'a stream has no rows to lock with FOR', LEAVE_OUT),
  ofSelect(
    ({ withClause }) =>
      repeated(withClause?.ctes?.flatMap((node) => nodeOf('CommonTableExpr', node) ?? []) ?? [], (cte) => cte.ctename),
    'two queries in WITH have this name',
    RENAME,
  ),
  ofSelect(
    ({ windowClause }) => repeated(nodesIn('WindowDef', windowClause), ({ name }) => name),
    'two definitions in WINDOW have one name',
    RENAME,
  ),
  rule(
    'CommonTableExpr',
    (cte) => cte.search_clause ?? cte.cycle_clause,
    'SEARCH and CYCLE are not available',
    'Write a module for it.',
  ),
  rule('SortBy', ({ useOp }) => useOp, 'ORDER BY cannot take USING', 'Write ASC or DESC.'),
  rule(
    'JoinExpr',
    (join) => join.join_using_alias && join.rarg,
    'USING cannot be given a name',
    'Write its columns with no name before them.',
  ),
  rule(
    'RangeFunction',
    (range) => range.ordinality || range.is_rowsfrom || range.coldeflist,
    'a window cannot take WITH ORDINALITY, ROWS FROM or types of columns',
    'To number its rows, write ROW_NUMBER() OVER (…).',
  ),
  rule(
    'RangeFunction',
    ({ functions }) => {
      const written = nodeOf('FuncCall', nodeOf('List', functions?.[0])?.items?.[0]);
      return written?.agg_distinct || written?.agg_order;
    },
    'a window cannot take DISTINCT or ORDER BY',
    LEAVE_OUT,
  ),
  rule('FuncCall', (written) => written.func_variadic, 'VARIADIC is not available', 'Write each argument.'),
  rule(
    'FuncCall',
    ({ funcname = [] }) => funcname.length > 1 && wordsOf(funcname)[0] !== 'pg_catalog',
    "a function's name has no dot",
    'Write it as upper(f.name).',
  ),
  rule('A_Expr', ({ name = [] }) => name.length > 1, "an operator's name has no dot", 'Write the operator by itself.'),
  rule(
    'ColumnRef',
    ({ fields = [] }) => fields.slice(0, -1).some((part) => 'A_Star' in part),
    'nothing can follow * in a name',
    'Name the field.',
  ),
];

export function refuseIgnored(statement: SelectStmt): void {
  for (const check of RULES) check(statement);
}
