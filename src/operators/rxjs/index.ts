/** The `rxjs` and `rxjs/operators` that a service is given: RxJS's own, with a durable version of all that remembers or waits. */

import * as stock from 'rxjs';
import * as stockOperators from 'rxjs/operators';
import { recipeOf } from '../durable.js';
import * as accumulating from './accumulating.js';
import * as batching from './batching.js';
import * as combining from './combining.js';
import * as flattening from './flattening.js';
import type { Callback, Operator, Source } from './parts.js';
import * as recovering from './recovering.js';
import * as sharing from './sharing.js';
import * as taking from './taking.js';
import * as timing from './timing.js';

type Exports = Record<string, unknown>;

const OURS: Exports = {
  ...accumulating,
  ...batching,
  ...combining,
  ...flattening,
  ...recovering,
  ...sharing,
  ...taking,
  ...timing,
};

/** Names what one of ours has made, and lets it fall back on RxJS's own outside a tracked pipeline. */
function labelled(made: Source, kind: string, given: unknown[], fallback: () => unknown, args = given): Source {
  const recipe = recipeOf(made);
  if (!recipe || recipe.stock || given.includes(made)) return made;
  const own = recipe.provider ?? recipe;
  own.kind = kind;
  own.args = args;
  recipe.stock = fallback as () => Source;
  return made;
}

function versionOf(name: string, ours: Callback, theirs: Callback): Callback {
  return (...args) => {
    const made = ours(...args);
    if (stock.isObservable(made)) return labelled(made, name, args, () => theirs(...args));
    if (Array.isArray(made))
      return made.map((part, at) => labelled(part, name, args, () => (theirs(...args) as Source[])[at]));
    return (source: Source) =>
      labelled((made as Operator)(source), name, [source], () => (theirs(...args) as Operator)(source), args);
  };
}

function durableVersions(theirs: Exports, oursOf: (name: string) => unknown): Exports {
  const names = Object.keys(theirs).filter((name) => typeof oursOf(name) === 'function');
  return Object.fromEntries(
    names.map((name) => [name, versionOf(name, oursOf(name) as Callback, theirs[name] as Callback)]),
  );
}

const versions = durableVersions(stock, (name) => OURS[name]);
const NEVER = labelled(combining.NEVER, 'NEVER', [], () => stock.NEVER);

export const rxjs: Exports = { ...stock, ...versions, NEVER };

/** There, `merge` and its like are the older names of `mergeWith` and its like. */
const olderNames = durableVersions(stockOperators, (name) => OURS[`${name}With`]);
const partition =
  (...args: unknown[]) =>
  (source: Source): unknown =>
    (versions.partition as Callback)(source, ...args);

export const rxjsOperators: Exports = Object.fromEntries(
  Object.entries(stockOperators).map(([name, theirs]) => {
    const isSame = (stock as Exports)[name] === theirs;
    return [name, isSame ? rxjs[name] : name === 'partition' ? partition : (olderNames[name] ?? theirs)];
  }),
);
