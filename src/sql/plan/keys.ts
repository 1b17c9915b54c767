/**
 * Works out a query's key. It is made of the values that every step with state groups by, as far as a record alone
 * gives them. What else a step groups by divides a key's state further, on the same replica.
 */

import {
  type Expression,
  field,
  fieldsOf,
  inside,
  isCall,
  isSame,
  outside,
  partsOf,
  rewritten,
  textOf,
} from '../expression.js';
import { isStateful, type Join, KEYS, type Project, type Query, type Stateful, type Step, stepsOf } from '../query.js';
import { memberOf } from './relation.js';

/** By input, what a value is in the record that led to it. */
type Origin = Record<string, Expression>;

/** It sets the subkeys of the steps, and makes their names unique. */
export function assignKey(root: Step): Query['key'] {
  const steps = stepsOf(root).filter(isStateful);
  const origins = steps.map(originsOfKeys);
  const within = (part: Origin | undefined, whole: Origin): boolean =>
    part !== undefined && Object.entries(part).every(([input, value]) => isSame(value, whole[input]));
  const shared = origins
    .flat()
    .filter(
      (origin): origin is Origin =>
        origin !== undefined && origins.every((own) => own.some((part) => within(part, origin))),
    );
  const parts = shared.filter((origin, at) => shared.findIndex((other) => within(origin, other)) === at);

  const names = new Map<string, number>();
  for (const [at, step] of steps.entries()) {
    step.subkeys = [...origins[at].keys()].filter((place) => !parts.some((part) => within(origins[at][place], part)));
    // State under another key would not be found, so its name must differ too.
    const own =
      step.subkeys.length > 0
        ? ` IN ${parts.map((part) => textOf(Object.values(part)[0])).join(', ') || 'ONE KEY'}`
        : '';
    const name = `${step.name}${own}`.replace(/\p{Cc}/gu, ' ');
    names.set(name, (names.get(name) ?? 0) + 1);
    step.name = names.get(name) === 1 ? name : `${name} (${names.get(name)})`;
  }
  const inputs = [...new Set(parts.flatMap(Object.keys))];
  return Object.fromEntries(inputs.map((input) => [input, parts.flatMap((part) => part[input] ?? [])]));
}

function originsOfKeys(step: Stateful): (Origin | undefined)[] {
  if (step.kind !== 'join') return step.keys.map((key) => originOf(step.from, key));
  return step.keys.map((pair) => originOfPair(step, pair));
}

const originOfPair = ({ left, right }: Join, pair: Join['keys'][number]): Origin | undefined =>
  joined([originOf(left, pair[0]), originOf(right, pair[1])]);

/** Undefined if two sides need different values of one record, since that has only one key. */
function joined(origins: (Origin | undefined)[]): Origin | undefined {
  const entries = origins.flatMap((origin) => Object.entries(origin ?? {}));
  const all: Origin = Object.fromEntries(entries);
  return origins.every(Boolean) && entries.every(([input, value]) => isSame(value, all[input])) ? all : undefined;
}

/** What a value over a step's records is over the rows that they are made of. */
function beforeProjection({ columns }: Project, value: Expression | undefined): Expression | undefined {
  const [star, ...others] = columns.filter(({ name }) => name === undefined);
  const inner = (part: Expression): Expression | undefined => {
    if (part.kind !== 'field' || part.path.length === 0) return undefined;
    const named = columns.find(({ name }) => name === part.path[0]);
    if (named) return memberOf(named.value, part.path.slice(1));
    return star && others.length === 0 ? memberOf(star.value, part.path) : undefined;
  };
  return value && fieldsOf(value).every(inner) ? rewritten(value, inner) : undefined;
}

/** `isForKey`: the value must be known before the record's turn, when neither its time nor a table is at hand. */
export function originOf(step: Step, value: Expression | undefined, isForKey = true): Origin | undefined {
  if (!value) return undefined;
  const from = (input: Step, inner: Expression | undefined): Origin | undefined => originOf(input, inner, isForKey);
  switch (step.kind) {
    case 'read': {
      const readsTime = fieldsOf(value).some(
        ({ path }) => step.time && (path.length === 0 || path[0] === step.time.path[0]),
      );
      return isForKey && (readsTime || partsOf(value).some((part) => isCall(part, 'zone_at', 'zones_at')))
        ? undefined
        : { [step.input]: value };
    }
    case 'filter':
    case 'retime':
      return from(step.from, value);
    case 'hop':
    case 'analyse':
      return from(step.from, outside('row', value));
    case 'lookup':
      return from(step.from, outside('left', value));
    case 'union':
      return joined(step.from.map((side) => from(side, value)));
    case 'project':
      return from(step.from, beforeProjection(step, step.tags ? outside('row', value) : value));
    case 'aggregate':
      return from(
        step.from,
        step.keys.find((_, at) => isSame(value, field(['value', KEYS, String(at)]))),
      );
    case 'join': {
      if (!isForKey) return from(step.left, outside('left', value)) ?? from(step.right, outside('right', value));
      const pair = step.keys.find(
        ([left, right]) =>
          step.outer !== 'full' &&
          (isSame(value, inside('left', left)) || (!step.outer && isSame(value, inside('right', right)))),
      );
      return pair && originOfPair(step, pair);
    }
    case 'alert':
      return undefined;
  }
}
