import { call, constant, type Expression, field, isCall, isSame, partsOf, rewritten, textOf } from '../expression.js';
import { type AggregateCall, type Aggregation, KEYS, type Window } from '../query.js';
import { fullText, grows } from './aggregate-calls.js';
import {
  END_OF_INPUT,
  IS_REVISED,
  isOfWindow,
  namesWindow,
  type Planner,
  type Relation,
  type RowWindow,
  refuseUpdates,
  retimed,
  timeIn,
  WINDOW_END,
  WINDOW_START,
  windowText,
} from './relation.js';
import { refuse, startOf } from './tree.js';

const USE_A_WINDOW = "Write FROM TUMBLE(fixes, time, INTERVAL '1 hour'), and group by window_start.";

/** The window that some keys close, and the keys that are left. */
export interface Partitioning {
  /** Left out: they close none. */
  window?: RowWindow;
  keys: Expression[];
  text: string;
}

export function partitioningOf(
  given: Expression[],
  relation: Relation,
  planner: Planner,
  where: unknown,
): Partitioning {
  refuseUpdates(relation, where);
  if (relation.revision?.id.kind === 'constant') {
    planner.warnings.push({
      message: 'the rows of the query that this reads cannot be told apart, so one that is revised counts twice',
      at: typeof where === 'number' ? where : startOf(where),
      hint: 'Select there all that it groups by, or make it a subquery here.',
    });
  }
  const unique = given.filter(
    (key, at) => key.kind !== 'constant' && given.findIndex((other) => isSame(key, other)) === at,
  );
  const sorted = (keys: Expression[]): Expression[] => keys.toSorted((a, b) => (textOf(a) < textOf(b) ? -1 : 1));
  const named = (window: RowWindow | undefined, keys: Expression[], kind: string): Partitioning => ({
    window,
    keys: sorted(keys),
    text: `${kind}${keys.length > 0 ? ' BY ' : ''}${sorted(keys).map(textOf).join(', ')}`,
  });
  const { window } = relation;
  if (window && namesWindow(unique, window)) {
    // Sessions that end together may have begun apart.
    const isApart = (key: Expression): boolean =>
      !window.grid && !window.operator && partsOf(key).some((part) => isSame(part, window.start));
    return named(
      window,
      unique.filter((key) => !isOfWindow(key, window) || isApart(key)),
      windowText(window),
    );
  }
  if (planner.final) return named({ start: END_OF_INPUT, end: END_OF_INPUT }, unique, 'ALL');
  const time = unique.find((key) => relation.times.some((known) => isSame(known, key)));
  if (time) {
    const instant = {
      start: time,
      end: call('+', [time, constant(1)]),
      time,
      grid: { kind: 'grid', size: 1, hop: 1 } as const,
    };
    return named(
      instant,
      unique.filter((key) => key !== time),
      'INSTANT',
    );
  }
  const endless = unique.find((key) => growsWithTime(key, relation));
  if (endless)
    refuse(`${textOf(endless)} has ever new values, so its groups would be kept for ever`, where, USE_A_WINDOW);
  return named(undefined, unique, 'GROUP');
}

/** An hour of the day comes round again, but a date does not. */
function growsWithTime(key: Expression, relation: Relation): boolean {
  if (
    isSame(key, relation.window?.start) ||
    (key.kind === 'field' &&
      timeIn(key, relation, true) &&
      (relation.timeHint !== undefined || /^(time|ts|timestamp)$/.test(textOf(key))))
  )
    return true;
  if (key.kind !== 'call') return false;
  if (key.name === 'to_char') return /YY/i.test(textOf(key.args[1])) && growsWithTime(key.args[0], relation);
  if (key.name === 'extract' || key.name === 'date_part')
    return /epoch/i.test(textOf(key.args[0])) && growsWithTime(key.args[1], relation);
  if (key.name === '-')
    return growsWithTime(key.args[0], relation) && !(key.args[1] && growsWithTime(key.args[1], relation));
  return (
    /^(date_trunc|date_bin|timezone|to_timestamp|\$window_\w+|\$either|floor|round|trunc|div|[+*/]|::(?!TIME$|BOOLEAN).*)$/.test(
      key.name,
    ) && key.args.some((arg) => growsWithTime(arg, relation))
  );
}

export interface Grouped {
  relation: Relation;
  /** Gives what an expression over the rows is over the groups. `where` is blamed if it has no one value there. */
  lift(expression: Expression, where: unknown): Expression;
}

/** Stands for an aggregate until the groups are planned. */
export const aggregateAt = (place: number): Expression => call('$aggregate', [constant(place)]);

export function planGroups(
  input: Relation,
  groups: Expression[],
  aggregates: AggregateCall[],
  planner: Planner,
  where: unknown,
): Grouped {
  if (input.table)
    refuse(
      `the table "${input.table.name}" cannot be grouped, since it does not stream`,
      where,
      'Group it in the query or the file that it is read from.',
    );
  const { window, keys: own, text } = partitioningOf(groups, input, planner, where);
  if (input.window?.operator && window !== input.window)
    refuse('this groups across windows', where, `Add ${WINDOW_START} to GROUP BY.`);
  const growing = !window && aggregates.find(grows);
  if (growing) refuse(`${fullText(growing)} with no window would keep its values for ever`, growing.at, USE_A_WINDOW);

  // An operator that assigns the windows knows their starts. Otherwise the rows must bring them.
  const bringsStart = window && !window.operator && window.grid;
  const keys = bringsStart ? [...own, window.start] : own;
  const operator: Window | undefined = window && (window.operator ?? { kind: 'given', end: window.end });
  const time = window?.time;
  const step: Aggregation = {
    kind: 'aggregate',
    name:
      text +
      (window?.operator && time && !isSame(time, input.eventTime) && textOf(time) !== 'time'
        ? ` ON ${textOf(time)}`
        : ''),
    subkeys: [],
    from: time ? retimed(input, time) : input.step,
    keys,
    window: operator,
    aggregates,
    lagMs: input.lagMs,
    revision: input.revision,
  };

  const keyAt = (at: number): Expression => field(['value', KEYS, String(at)], [], textOf(keys[at]));
  const isWhole = window?.end === END_OF_INPUT;
  const startKey = keys.findIndex((key) => isSame(key, window?.start));
  const start =
    startKey >= 0
      ? field(['value', KEYS, String(startKey)], [], WINDOW_START)
      : window?.operator
        ? field(['start'], [], WINDOW_START)
        : undefined;
  const end = field(['end'], [], WINDOW_END);
  const lift = (expression: Expression, blamed: unknown): Expression =>
    rewritten(expression, (part) => {
      if (isCall(part, '$aggregate')) {
        const { name } = aggregates[(part.args[0] as { value: number }).value];
        return field(['value', name], [], name);
      }
      if (window && !isWhole && isSame(part, window.end)) return end;
      if (start && isSame(part, window?.start)) return start;
      const key = keys.findIndex(
        (other) => isSame(other, part) || (isCall(part, '$either') && part.args.some((arg) => isSame(arg, other))),
      );
      if (key >= 0) return keyAt(key);
      if (part.kind !== 'field') return undefined;
      const holder = keys.findIndex(
        (other) => other.kind === 'field' && isSame(other, { ...part, path: part.path.slice(0, other.path.length) }),
      );
      if (holder >= 0)
        return field(
          ['value', KEYS, String(holder)],
          part.path.slice((keys[holder] as typeof part).path.length),
          `${textOf(keys[holder])}.`,
        );
      const name = textOf(part);
      if (name === '' || name.endsWith('.')) refuse('* has no one value in a group', blamed, 'Name each column.');
      return refuse(
        `${name} has no one value in a group`,
        blamed,
        `Add it to GROUP BY, or write an aggregate such as last(${name}).`,
      );
    });

  const isWindowed = window !== undefined && !isWhole;
  const relation: Relation = {
    step,
    columns: [],
    shape: step.name,
    times: [],
    timeHint: isWindowed
      ? `After GROUP BY, the times are ${WINDOW_START} and ${WINDOW_END}.`
      : 'These groups have no time.',
    lagMs: input.lagMs,
    updates: !window,
    ...(isWindowed && {
      window: { start: start ?? constant(null), end, grid: window.grid },
      revision: { id: call('$result_id', [field([])]), revised: IS_REVISED, end },
      identity: own.map((_, at) => keyAt(at)),
    }),
  };
  return { relation, lift };
}
