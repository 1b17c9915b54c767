/** Plans one SELECT, clause by clause in the order in which SQL applies them. */

import type { FuncCall, Node, ResTarget, SelectStmt } from 'libpg-query';
import { allOf, conjunctsOf, type Expression, isCall, partsOf, textOf } from '../expression.js';
import type { AggregateCall, SortKey } from '../query.js';
import { aggregateCall, sortKeyOf, withNames } from './aggregate-calls.js';
import { aggregateNamed, bind, nameOfCall, type Scope } from './expressions.js';
import { aliased } from './from.js';
import { aggregateAt, type Grouped, planGroups } from './grouping.js';
import { mentionsBounds, planFrom } from './joins.js';
import { orderOfUnion, sorted } from './ordering.js';
import {
  definitionsOf,
  hasOver,
  limitRanks,
  mapOverCall,
  markNumeric,
  type OverCall,
  overAt,
  overCall,
  planOver,
} from './over.js';
import { type Column, filtered, namesWindow, type Planner, type Relation, withBounds } from './relation.js';
import { nodeOf, nodesIn, refuse, wordsOf } from './tree.js';
import { planUnion } from './union.js';

interface Target extends Column {
  node: Node;
}

const withoutPlaces = (value: unknown): string =>
  JSON.stringify(value, (key, part) => (key === 'at' || key === 'alias' ? undefined : part));

export function planSelect(statement: SelectStmt, outer: Planner): Relation {
  const planner = withSubqueries(statement, outer);
  if (statement.op === 'SETOP_NONE') return new Select(statement, planner).plan();
  const relation = planUnion(statement, planner);
  return sorted(relation, orderOfUnion(relation, statement, planner), statement, planner);
}

/** Each use of a subquery is planned anew, and so has its own state. */
function withSubqueries({ withClause }: SelectStmt, outer: Planner): Planner {
  if (withClause?.recursive) refuse('a query cannot be recursive', withClause, 'Write a module for it.');
  let planner = outer;
  for (const node of withClause?.ctes ?? []) {
    const { ctename = '', ctequery, aliascolnames: colnames, location } = nodeOf('CommonTableExpr', node) ?? {};
    const statement = nodeOf('SelectStmt', ctequery) ?? refuse('WITH takes a SELECT', location);
    const earlier = planner;
    const plan = (): Relation => aliased(planSelect(statement, earlier), { aliasname: ctename, colnames }, location);
    planner = { ...earlier, subqueries: new Map(earlier.subqueries).set(ctename, plan) };
  }
  return planner;
}

class Select {
  private readonly written: ResTarget[];
  private readonly aggregates: { call: AggregateCall; alias?: string }[] = [];
  private overs: OverCall[] = [];
  private relation: Relation;
  private targets: Target[] = [];
  private order: SortKey[] = [];

  constructor(
    private readonly statement: SelectStmt,
    private readonly planner: Planner,
  ) {
    const { fromClause, targetList = [], whereClause } = statement;
    this.written = targetList.flatMap((node) => nodeOf('ResTarget', node) ?? []);
    if (!fromClause || targetList.length === 0)
      refuse(
        'a query needs columns, and FROM with a source or a service',
        statement,
        'For fixed rows, add a table to the workflow.',
      );
    this.relation = planFrom(fromClause, whereClause, planner);
  }

  plan(): Relation {
    const { statement, planner } = this;
    const { whereClause, groupClause, havingClause, sortClause = [], targetList } = statement;
    const aggregates = nodesIn('FuncCall', [targetList, havingClause, sortClause]).filter(
      (written) => !written.over && aggregateNamed(written),
    );
    const isGrouped = groupClause !== undefined || havingClause !== undefined || aggregates.length > 0;
    if (!isGrouped || mentionsBounds([whereClause, aggregates]))
      this.relation = withBounds(this.relation, whereClause ?? targetList);

    const where =
      whereClause && bind(whereClause, { ...this.scope('WHERE'), alias: (name, at) => this.refuseAlias(name, at) });
    this.targets = this.written.flatMap((target) => this.targetsOf(target));
    this.order = sortClause
      .map((node) => nodeOf('SortBy', node))
      .map((written) => sortKeyOf(written, this.reference(written?.node as Node, 'ORDER BY')));
    markNumeric(
      this.overs,
      this.targets.map(({ value }) => value),
    );

    if (isGrouped) this.group(where, groupClause ?? aggregates[0] ?? havingClause);
    else if (where) this.filter(where);
    this.moveTo(planOver(this.relation, this.overs, planner));
    if (statement.distinctClause) this.moveTo(this.distinct());
    return sorted({ ...this.relation, columns: this.columns() }, this.order, statement, planner);
  }

  /** Goes on to a step, whose rows hold the columns in other places. */
  private moveTo({ relation, lift }: Grouped): void {
    this.relation = relation;
    this.targets = this.targets.map((target) => ({ ...target, value: lift(target.value, target.node) }));
    this.order = this.order.map((key) => ({ ...key, value: lift(key.value, this.statement.sortClause) }));
  }

  private group(where: Expression | undefined, blamed: unknown): void {
    const { groupClause, havingClause } = this.statement;
    const groups = (groupClause ?? [])
      .flatMap((node) => nodeOf('RowExpr', node)?.args ?? node)
      .map((node) => this.reference(node, 'GROUP BY'));
    const having =
      havingClause &&
      bind(havingClause, { ...this.scope('HAVING', true), alias: (name) => this.unlessGrouped(name, groupClause) });
    if (having && hasOver(having))
      refuse('OVER cannot stand in HAVING', havingClause, 'Put the query in a subquery, and filter that with WHERE.');

    // With no record to count, there would be no row to say 0.
    if (where && this.planner.final && !groupClause)
      for (const { call } of this.aggregates) call.where = allOf([where, call.where ?? []].flat());
    else if (where) this.filter(where);

    const calls = withNames(
      this.aggregates.map(({ call }) => call),
      this.aggregates.map(({ alias }) => alias),
    );
    const { relation, lift } = planGroups(this.relation, groups, calls, this.planner, blamed);
    this.overs = this.overs.map((over) => mapOverCall(over, (part) => lift(part, over.written.at)));
    this.moveTo({ relation: having ? filtered(relation, lift(having, havingClause)) : relation, lift });
  }

  private scope(clause: string, summarises = false, alias?: string): Scope {
    const { relation, planner } = this;
    return {
      relation,
      planner,
      clause,
      summarise: summarises ? (written, scope) => this.summarise(written, scope, alias) : undefined,
    };
  }

  private summarise(written: FuncCall, scope: Scope, alias: string | undefined): Expression {
    const placeOf = <Call>(all: Call[], one: Call): number => {
      const known = all.findIndex((other) => withoutPlaces(other) === withoutPlaces(one));
      return known >= 0 ? known : all.push(one) - 1;
    };
    const inner = { ...scope, alias: undefined };
    if (!written.over)
      return aggregateAt(
        placeOf(this.aggregates, {
          call: aggregateCall(written, { ...inner, clause: 'an aggregate', summarise: undefined }),
          alias,
        }),
      );
    const summarise = (part: FuncCall): Expression =>
      part.over
        ? refuse('one OVER cannot stand in another', part, 'Put the inner one in a subquery.')
        : this.summarise(part, scope, undefined);
    return overAt(
      placeOf(this.overs, {
        ...overCall(written, definitionsOf(this.statement.windowClause), { ...inner, summarise }),
        alias,
      }),
    );
  }

  private targetsOf({ name, val }: ResTarget): Target[] {
    const node = val as Node;
    const parts = nodeOf('ColumnRef', node)?.fields;
    if (!parts?.some((part) => 'A_Star' in part))
      return [{ name: name ?? nameOf(node), value: bind(node, this.scope('SELECT', true, name)), node }];
    const path = wordsOf(parts.slice(0, -1));
    const columns = this.relation.columns.filter(({ table, hidden }) =>
      path.length === 0 ? !hidden : path.length === 1 && table === path[0],
    );
    if (columns.length > 0) return columns.map((column) => ({ ...column, hidden: false, node }));
    // It opens a nested object.
    return [
      {
        value: bind({ ColumnRef: { ...nodeOf('ColumnRef', node), fields: parts.slice(0, -1) } }, this.scope('SELECT')),
        table: path.at(-1),
        node,
      },
    ];
  }

  /** Records have no schema, so a name counts as an output's only if the SELECT reads no column of that name. */
  private outputNamed(name: string): ResTarget | undefined {
    const isRead = nodesIn('ColumnRef', this.written).some(({ fields }) => wordsOf(fields).includes(name));
    return isRead || this.relation.columns.some((column) => column.name === name)
      ? undefined
      : this.written.find((target) => target.name === name);
  }

  private refuseAlias(name: string, at: number | undefined): undefined {
    const target = this.outputNamed(name);
    const calls = nodesIn('FuncCall', target);
    if (!target || calls.some((written) => !written.over && aggregateNamed(written))) return undefined;
    const way = calls.some(({ over }) => over)
      ? 'Put the query in a subquery, and filter that'
      : 'Repeat its expression here';
    refuse(
      `WHERE comes before SELECT, so it cannot see the column "${name}"`,
      at,
      `${way}. For a field of the record, write its input before it.`,
    );
  }

  private unlessGrouped(name: string, groups: Node[] | undefined): Expression | undefined {
    const isGrouped = nodesIn('ColumnRef', groups).some(({ fields }) => wordsOf(fields).includes(name));
    return isGrouped && !this.outputNamed(name)
      ? undefined
      : this.targets.find((target) => target.name === name)?.value;
  }

  /** GROUP BY and ORDER BY may give an output's name or its place. */
  private reference(node: Node, clause: string): Expression {
    const place = nodeOf('A_Const', node)?.ival;
    const [name, ...more] = wordsOf(nodeOf('ColumnRef', node)?.fields);
    const isSorting = clause === 'ORDER BY';
    const named =
      more.length === 0 && (isSorting || this.outputNamed(name))
        ? this.targets.find((target) => name !== undefined && target.name === name)
        : undefined;
    const target = place ? this.targets[(place.ival ?? 0) - 1] : named;
    if (place && (!target || this.targets.slice(0, place.ival).some((other) => other.name === undefined)))
      refuse(`no known column is number ${place.ival ?? 0}`, node, 'Write its name.');
    if ('A_Const' in node && !place)
      refuse(`${clause} a constant would do nothing`, node, 'Write the name of a column, with no single quotes.');
    if ('GroupingSet' in node)
      refuse(
        'ROLLUP, CUBE and GROUPING SETS are not available',
        node,
        'Join a SELECT for each grouping with UNION ALL.',
      );
    const value = target?.value ?? bind(node, this.scope(clause, isSorting));
    if (!isSorting && partsOf(value).some((part) => isCall(part, '$aggregate', '$over')))
      refuse('an aggregate cannot stand in GROUP BY', node);
    return value;
  }

  private filter(where: Expression): void {
    for (const condition of conjunctsOf(where)) limitRanks(this.relation.step, condition);
    this.relation = filtered(this.relation, where);
  }

  private distinct(): Grouped {
    const { relation, planner, targets, statement } = this;
    const values = targets.map(({ value }) => value);
    if (statement.distinctClause?.some((node) => Object.keys(node).length > 0)) {
      refuse(
        'DISTINCT ON is not available',
        statement.distinctClause,
        'Group by those columns, and take first(…) of the others.',
      );
    }
    if (!planner.final && !namesWindow(values, relation.window)) {
      refuse(
        'DISTINCT with no window would keep every row for ever',
        targets[0].node,
        'Select window_start from a window too. To drop repeats of a feed, give the source "dedupe".',
      );
    }
    return planGroups(relation, values, [], planner, targets[0].node);
  }

  /** A column that has no name of its own, or shares a function's, is known by its text. */
  private columns(): Column[] {
    const { targets } = this;
    return targets
      .map(({ node, name, value, table }, at) => {
        const isOwn =
          this.written.some((target) => target.val === node && target.name !== undefined) || 'ColumnRef' in node;
        const isShared = targets.some((other, place) => place !== at && other.name === name);
        if (name !== undefined && !isOwn && (isShared || name === '')) return { name: textOf(value), value };
        const isStar = nodesIn('A_Star', node).length > 0;
        const earlier =
          name === undefined
            ? undefined
            : targets
                .slice(0, at)
                .find((other) => other.name === name && withoutPlaces(other.value) !== withoutPlaces(value));
        if (earlier && isStar) return { name: `${table}_${name}`, value };
        if (earlier && nodesIn('A_Star', earlier.node).length === 0)
          refuse(`two columns are named "${name}"`, node, 'Give one of them another name with AS.');
        return { name, value, ...(name === undefined && { table }) };
      })
      .filter(({ name }, at, all) => name === undefined || all.findLastIndex((other) => other.name === name) === at);
  }
}

function nameOf(node: Node | undefined): string {
  if (!node) return '';
  if ('ColumnRef' in node) return wordsOf(node.ColumnRef.fields).at(-1) as string;
  if ('FuncCall' in node) return nameOfCall(node.FuncCall).toLowerCase();
  if ('TypeCast' in node) return nameOf(node.TypeCast.arg);
  if ('CoalesceExpr' in node) return 'coalesce';
  const last = nodeOf('A_Indirection', node)?.indirection?.at(-1);
  return nodeOf('String', last)?.sval ?? '';
}
