/** The operators and functions that see NULL, skip some of their arguments, or prepare a constant one. */

import { ambient } from '../../operators/ambient.js';
import { WINDOW_RESULTS } from '../../operators/revisions.js';
import type { Tables } from '../../operators/service.js';
import { windowGrid } from '../../operators/window-grid.js';
import { type Zone, zoneIndex } from '../../operators/zones.js';
import { type Constant, type Expression, textOf } from '../expression.js';
import { pointOf } from './functions.js';
import {
  asBoolean,
  asList,
  asText,
  asTime,
  booleanIn,
  castToText,
  compare,
  constantAsNumber,
  identityOf,
  identityOfAll,
  isEqual,
} from './values.js';

/** It gives null, and never undefined, for NULL. */
export type Evaluator = (row: unknown) => unknown;

export type Form = [
  least: number,
  most: number,
  build: (args: Evaluator[], written: Expression[], tables: Tables) => Evaluator,
];

const ANY = Infinity;

const constantIn = (written: Expression | undefined): Constant['value'] | undefined =>
  written?.kind === 'constant' ? written.value : undefined;

const ofValue = (run: (value: unknown) => unknown): Form => [
  1,
  1,
  ([arg]) =>
    (row) =>
      run(arg(row)),
];
const ofValues = (least: number, most: number, run: (values: unknown[]) => unknown): Form => [
  least,
  most,
  (args) => (row) => run(args.map((arg) => arg(row))),
];
const present = (values: unknown[]): unknown[] => values.filter((value) => value !== null);

/** AND and OR differ only in the value that settles them. */
function connective(settling: boolean): Form {
  const build = (args: Evaluator[]) => (row: unknown) => {
    let result: boolean | null = !settling;
    for (const arg of args) {
      const value = arg(row);
      if (value === null) result = null;
      else if (asBoolean(value) === settling) return settling;
    }
    return result;
  };
  return [0, ANY, build];
}

export const isTrue = (value: unknown): boolean => value !== null && asBoolean(value);

function firstCase(args: Evaluator[]): Evaluator {
  return (row) => {
    for (let at = 0; at + 1 < args.length; at += 2) if (isTrue(args[at](row))) return args[at + 1](row);
    return args[args.length - 1](row);
  };
}

function coalesce(args: Evaluator[]): Evaluator {
  return (row) => {
    for (const arg of args) {
      const value = arg(row);
      if (value !== null) return value;
    }
    return null;
  };
}

function orNull(cast: Evaluator): Evaluator {
  return (row) => {
    try {
      return cast(row);
    } catch {
      return null;
    }
  };
}

function isAmong(value: unknown, candidates: unknown[]): boolean | null {
  if (value === null) return candidates.length > 0 && null;
  return present(candidates).some((other) => isEqual(value, other)) || (candidates.includes(null) && null);
}

function among([subject, ...candidates]: Evaluator[], [, ...written]: Expression[]): Evaluator {
  const constants = written.map(constantIn);
  if (constants.includes(undefined))
    return (row) =>
      isAmong(
        subject(row),
        candidates.map((other) => other(row)),
      );
  const typed = (read: (text: string) => unknown): Set<unknown> =>
    new Set(constants.map((other) => (typeof other === 'string' ? read(other) : other)));
  const [numbers, booleans, texts] = [
    typed(constantAsNumber),
    typed(booleanIn),
    new Set(present(constants).map(identityOf)),
  ];
  const otherwise = constants.includes(null) && null;
  return (row) => {
    const value = subject(row);
    if (value === null) return null;
    if (typeof value === 'number') return numbers.has(value) || otherwise;
    return (typeof value === 'boolean' ? booleans.has(value) : texts.has(identityOf(asText(value)))) || otherwise;
  };
}

const literalOf = (character: string): string => `\\u{${character.codePointAt(0)?.toString(16)}}`;

/** Each run between two `%` is found in turn, so no pattern can make it backtrack. */
function likeMatcher(pattern: string, escaping: string, flags: string): (text: string) => boolean {
  const runs = [''];
  let isEscaped = false;
  for (const character of pattern) {
    if (!isEscaped && character === '%' && escaping !== '%') runs.push('');
    else if (isEscaped || character !== escaping)
      runs[runs.length - 1] += !isEscaped && character === '_' ? '.' : literalOf(character);
    isEscaped = !isEscaped && character === escaping;
  }
  const finders = runs.map(
    (run, at) => new RegExp(`${at === 0 ? '^' : ''}${run}${at === runs.length - 1 ? '$' : ''}`, `gsu${flags}`),
  );
  return (text) => {
    let from = 0;
    return finders.every((finder) => {
      finder.lastIndex = from;
      const isFound = finder.test(text);
      from = finder.lastIndex;
      return isFound;
    });
  };
}

function like(flags: string): Form {
  const build = ([subject, pattern, escaping]: Evaluator[]): Evaluator => {
    let last: { pattern: unknown; matches(text: string): boolean } | undefined;
    return (row) => {
      const [text, wanted] = [subject(row), pattern(row)];
      if (text === null || wanted === null) return null;
      if (last?.pattern !== wanted || !last) {
        last = { pattern: wanted, matches: likeMatcher(asText(wanted), asText(escaping?.(row) ?? '\\'), flags) };
      }
      return last.matches(asText(text));
    };
  };
  return [2, 3, build];
}

/** It matches whole characters. In that mode JavaScript refuses a needless backslash, as in `\-`, which PostgreSQL takes. */
function patternOf(source: string, flags: string): RegExp {
  const plain = source.replace(/\\([^A-Za-z0-9])/gu, (_, sign: string) => literalOf(sign));
  return new RegExp(plain, [...new Set(`su${flags}`)].join(''));
}

/** `flags` is their text, or the place of the argument that has them. */
function regular(
  least: number,
  flags: string | number,
  run: (text: string, pattern: RegExp, third: unknown) => unknown,
): Form {
  const build = ([subject, , third]: Evaluator[], written: Expression[]): Evaluator => {
    const [source, given] = [written[1], written[flags as number]].map(constantIn);
    if (typeof source !== 'string') throw new TypeError('its pattern must be a constant in single quotes');
    if (written[flags as number] && typeof given !== 'string')
      throw new TypeError('its flags must be a constant in single quotes');
    const pattern = patternOf(source, typeof flags === 'string' ? flags : String(given ?? ''));
    return (row) => {
      const text = subject(row);
      pattern.lastIndex = 0;
      return text === null ? null : run(asText(text), pattern, third?.(row));
    };
  };
  return [least, typeof flags === 'string' ? least : flags + 1, build];
}

const matches = (text: string, pattern: RegExp): boolean => pattern.test(text);

function captures(text: string, pattern: RegExp): unknown[] | null {
  const found = pattern.exec(text);
  return found && (found.length > 1 ? found.slice(1).map((part) => part ?? null) : [found[0]]);
}

function replacing(text: string, pattern: RegExp, replacement: unknown): string | null {
  if (replacement === null) return null;
  return text.replace(
    pattern,
    asText(replacement)
      .split('$')
      .join('$$')
      .replace(/\\([1-9&])/g, '$$$1'),
  );
}

function extreme(sign: number): Form {
  const pick = (best: unknown, value: unknown): unknown =>
    best === null || compare(value, best) * sign > 0 ? value : best;
  return ofValues(1, ANY, (values) => present(values).reduce(pick, null));
}

function zones(pick: (found: Zone[]) => unknown): Form {
  const build =
    ([, lat, lon]: Evaluator[], [name]: Expression[], tables: Tables): Evaluator =>
    (row) => {
      const [north, east] = [lat(row), lon(row)];
      if (north === null || east === null) return null;
      const table = tables[String(constantIn(name))];
      const { at, faults } = zoneIndex(table);
      if (faults.length > 0) ambient.turn?.warn(`the table "${table.name}" has rows that are no zones: ${faults[0]}`);
      return pick(at(pointOf(north, east)));
    };
  return [3, 3, build];
}

/** A column that was not qualified, in a join of records that have no schema. */
function either(args: Evaluator[], [first]: Expression[]): Evaluator {
  return (row) => {
    const [value = null, ...others] = present(args.map((arg) => arg(row)));
    if (others.every((other) => identityOf(other) === identityOf(value))) return value;
    throw new TypeError(`both sides of the join have it; say which you mean, as in a.${textOf(first)}`);
  };
}

function bound(isEnd: boolean): Form {
  const build = ([time]: Evaluator[], [, ...written]: Expression[]): Evaluator => {
    const grid = windowGrid(...(written.map(constantIn) as Parameters<typeof windowGrid>));
    return (row) => {
      const value = time(row);
      if (value === null) return null;
      const start = grid.startAt(asTime(value));
      return isEnd ? grid.endOf(start) : start;
    };
  };
  return [3, 4, build];
}

function objectOf(args: Evaluator[]): Evaluator {
  if (args.length % 2 === 1) throw new TypeError('it takes a value after each name');
  const names = args.filter((_, at) => at % 2 === 0);
  return (row) => Object.fromEntries(names.map((name, at) => [asText(name(row)), args[2 * at + 1](row)]));
}

export const FORMS: Record<string, Form> = {
  AND: connective(false),
  OR: connective(true),
  CASE: [1, ANY, firstCase],
  IN: [2, ANY, among],
  '= ANY': ofValues(2, 2, ([value, list]) => (list === null ? null : isAmong(value, asList(list)))),
  'IS NULL': ofValue((value) => value === null),
  'IS TRUE': ofValue(isTrue),
  'IS FALSE': ofValue((value) => value !== null && !asBoolean(value)),
  'IS DISTINCT FROM': ofValues(2, 2, ([a, b]) => (a === null || b === null ? a !== b : !isEqual(a, b))),
  coalesce: [1, ANY, coalesce],
  try_cast: [1, 1, ([cast]) => orNull(cast)],
  nullif: ofValues(2, 2, ([a, b]) => (a !== null && b !== null && isEqual(a, b) ? null : a)),
  greatest: extreme(1),
  least: extreme(-1),

  LIKE: like(''),
  ILIKE: like('i'),
  '~': regular(2, '', matches),
  '~*': regular(2, 'i', matches),
  regexp_like: regular(2, 2, matches),
  regexp_match: regular(2, 2, captures),
  regexp_replace: regular(3, 3, replacing),
  concat: ofValues(1, ANY, (values) => present(values).map(castToText).join('')),
  concat_ws: ofValues(2, ANY, ([glue, ...rest]) =>
    glue === null ? null : present(rest).map(castToText).join(asText(glue)),
  ),

  array: ofValues(0, ANY, (values) => values),
  json_build_object: [0, ANY, objectOf],
  jsonb_build_object: [0, ANY, objectOf],
  zone_at: zones((found) => found[0]?.id ?? null),
  zones_at: zones((found) => found.map(({ id }) => id)),

  $either: [2, ANY, either],
  // On the side of an outer join that has no row, even a constant is NULL.
  $matched: [
    2,
    2,
    ([value, side]) =>
      (row) =>
        side(row) === null ? null : value(row),
  ],
  $window_start: bound(false),
  $window_end: bound(true),
  $result_id: ofValue((row) => WINDOW_RESULTS.idOf(row) ?? null),
  $id: ofValues(1, ANY, identityOfAll),
  $is_set: ofValue((value) => value === true),
};
