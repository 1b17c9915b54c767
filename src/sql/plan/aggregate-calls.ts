/** Reads the calls of aggregates, and names their accumulators. */

import type { FuncCall, Node, SortBy } from 'libpg-query';
import {
  call,
  constant,
  type Expression,
  field,
  isCall,
  isConstant,
  isSame,
  rewritten,
  textOf,
} from '../expression.js';
import type { AggregateCall, SortKey } from '../query.js';
import { AGGREGATES, aggregateOf } from '../run/aggregates.js';
import { COMPARISONS, NO_ENVIRONMENT } from '../run/evaluate.js';
import { aggregateNamed, bind, nameOfCall, type Scope } from './expressions.js';
import { nodeOf, refuse } from './tree.js';

export function sortKeyOf(written: SortBy | undefined, value: Expression): SortKey {
  const descending = written?.sortby_dir === 'SORTBY_DESC';
  const nulls = written?.sortby_nulls ?? 'SORTBY_NULLS_DEFAULT';
  return {
    value,
    descending,
    nullsFirst: nulls === 'SORTBY_NULLS_DEFAULT' ? descending : nulls === 'SORTBY_NULLS_FIRST',
  };
}

export function sortKeysOf(nodes: Node[] = [], scope: Scope): SortKey[] {
  return nodes.map((node) => sortKeyOf(nodeOf('SortBy', node), bind(nodeOf('SortBy', node)?.node as Node, scope)));
}

export const sortText = (order: SortKey[]): string =>
  order
    .map(
      ({ value, descending, nullsFirst }) =>
        `${textOf(value)}${descending ? ' DESC' : ''}${nullsFirst === descending ? '' : ` NULLS ${nullsFirst ? 'FIRST' : 'LAST'}`}`,
    )
    .join(', ');

/** Gives every form of an aggregate as one of `AGGREGATES`. It has no name yet. */
export function aggregateCall(written: FuncCall, scope: Scope): AggregateCall {
  const { args: given = [], agg_filter: filter, agg_distinct: distinct = false, location: at } = written;
  const [spelt, name] = [nameOfCall(written).toLowerCase(), aggregateNamed(written) as string];
  const { takes } = AGGREGATES[name];
  const isByOther = /^(arg_|min_|max_)/.test(spelt);
  let order = sortKeysOf(written.agg_order, scope);
  let args = given.map((arg) => bind(arg, scope));
  const conditions = filter ? [bind(filter, scope)] : [];
  if (
    written.agg_within_group
      ? takes !== 'fraction' || spelt === 'median' || order.length > 1
      : order.length > 0 && (takes === 'fraction' || isByOther)
  )
    refuse(
      `${spelt} cannot be ordered in this way`,
      written.agg_order,
      'Only a percentile takes WITHIN GROUP, with one column.',
    );
  if (written.agg_within_group) args = [order[0].value, ...args];
  if (spelt === 'median') args.push(constant(0.5));
  const wanted = written.agg_star && name === 'count' ? 0 : takes || isByOther ? 2 : 1;
  if (args.length !== wanted) {
    const example =
      takes === 'fraction'
        ? `${name}(0.95) WITHIN GROUP (ORDER BY speed)`
        : `${spelt}(speed${takes ? ", ', '" : isByOther ? ', time' : ''})`;
    refuse(`${spelt} has the wrong arguments`, at, `Write it as ${example}.`);
  }
  if (isByOther || spelt === 'any_value') conditions.push(...args.map((arg) => call('NOT', [call('IS NULL', [arg])])));
  if (isByOther) [args, order] = [[args[0]], [sortKeyOf(undefined, args[1])]];
  if (takes && !isConstant(args[1])) refuse(`the ${takes} of ${spelt} must be a constant`, at);
  if (distinct && order.some(({ value }) => !isSame(value, args[0])))
    refuse('with DISTINCT, an aggregate can be ordered only by its argument', at);
  const where = conditions.length > 1 ? call('AND', conditions) : conditions.at(0);
  const result = { name: spelt, function: name, args, distinct, order, at, ...(where && { where }) };
  // It refuses a fraction that is out of range.
  if (takes) aggregateOf({ ...result, args: [constant(null), args[1]], order: [], where: undefined }, NO_ENVIRONMENT);
  return result;
}

export const grows = ({ function: name, distinct }: AggregateCall): boolean =>
  distinct || AGGREGATES[name]?.grows === true;

function aggregateText(
  { function: name, args, distinct, order, where }: AggregateCall,
  show: (part: Expression) => string,
  filter: string,
): string {
  const sorted = order.length > 0 ? ` ORDER BY ${sortText(order)}` : '';
  return `${name}(${distinct ? 'DISTINCT ' : ''}${args.map(show).join(', ') || '*'}${sorted})${where ? filter : ''}`;
}

const withoutThresholds = (expression: Expression): string =>
  textOf(
    rewritten(expression, (part) =>
      isCall(part, ...COMPARISONS) && part.args[1].kind === 'constant'
        ? call(part.name, [part.args[0], field([], ['?'])])
        : undefined,
    ),
  );

function withoutCasts<Written extends AggregateCall>(written: Written): Written {
  const bare = (value: Expression): Expression =>
    rewritten(value, (part) => (isCall(part, '::NUMERIC', '::TIMESTAMP', 'try_cast') ? bare(part.args[0]) : undefined));
  return { ...written, args: written.args.map(bare) };
}

export const fullText = (written: AggregateCall): string =>
  aggregateText(written, textOf, written.where ? ` FILTER (${textOf(written.where)})` : '');

/**
 * An accumulator is found by its name, so the name leaves out what a new version may change without losing it: a FILTER,
 * and the constants that values are compared with. The column's name then tells it from its like. A cast to a number, which
 * only lets more values in, does not count either.
 */
export function withNames<Written extends AggregateCall>(
  calls: Written[],
  aliases: (string | undefined)[],
  suffix = (_: Written): string => '',
): Written[] {
  const names = calls.map(withoutCasts).map((written, at) => {
    const loose = aggregateText(written, withoutThresholds, ' FILTER');
    return loose + suffix(written) + (loose !== fullText(written) && aliases[at] ? ` AS ${aliases[at]}` : '');
  });
  return calls.map((written, at) => {
    const isShared = names.indexOf(names[at]) !== names.lastIndexOf(names[at]);
    return {
      ...written,
      name: isShared
        ? `${fullText(written)}${suffix(written)}${calls.slice(0, at).some((other) => fullText(other) + suffix(other) === fullText(written) + suffix(written)) ? ` ${at}` : ''}`
        : names[at],
    };
  });
}
