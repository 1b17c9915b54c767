/** Turns an expression into a tree of closures. */

import { messageOf } from '../../base/errors.js';
import type { Tables } from '../../operators/service.js';
import { didYouMean } from '../../workflow/suggest.js';
import { type Call, type Expression, type Field, QueryError, textOf } from '../expression.js';
import { type Evaluator, FORMS, isTrue } from './forms.js';
import { FUNCTIONS, type Scalar } from './functions.js';
import { TIME_FUNCTIONS } from './time-functions.js';
import { asTime, booleanIn, constantAsNumber, identityOf, identityOfAll, timeInText, timestampIn } from './values.js';

export interface Environment {
  tables: Tables;
  /** What the user's module exports. */
  functions: Record<string, unknown>;
  /** That of the query. */
  revisableMs?: number;
}

export const NO_ENVIRONMENT: Environment = { tables: {}, functions: {} };
export const COMPARISONS = ['=', '<>', '<', '<=', '>', '>='];

const SCALARS = new Map(Object.entries({ ...FUNCTIONS, ...TIME_FUNCTIONS }));
export const FUNCTION_NAMES = [...SCALARS.keys(), ...Object.keys(FORMS)];

export function evaluator(expression: Expression, environment: Environment): Evaluator {
  if (expression.kind === 'field') return fieldEvaluator(expression);
  if (expression.kind === 'call') return callEvaluator(expression, environment);
  const { value } = expression;
  return () => value;
}

/** NULL counts as false. */
export function tester(condition: Expression, environment: Environment): (row: unknown) => boolean {
  const evaluate = evaluator(condition, environment);
  return (row) => {
    const value = evaluate(row);
    try {
      return isTrue(value);
    } catch (error) {
      throw blame(error, textOf(condition), condition.kind === 'call' ? condition.at : undefined);
    }
  };
}

export function listEvaluator(expressions: Expression[], environment: Environment): (row: unknown) => unknown[] {
  const all = expressions.map((expression) => evaluator(expression, environment));
  return (row) => all.map((evaluate) => evaluate(row));
}

/** Gives the same text for rows in which all of these are equal. */
export function keyEvaluator(expressions: Expression[], environment: Environment): (row: unknown) => string {
  if (expressions.length === 0) return () => '';
  if (expressions.length > 1) {
    const values = listEvaluator(expressions, environment);
    return (row) => identityOfAll(values(row));
  }
  const value = evaluator(expressions[0], environment);
  return (row) => identityOf(value(row));
}

/** Names the innermost expression that failed. */
export function blame(error: unknown, text: string, at: number | undefined): QueryError {
  if (error instanceof QueryError) return error;
  return new QueryError(`${text}: ${messageOf(error)}`, at, undefined, { cause: error });
}

type Holder = Record<string, unknown> | null | undefined;

/** It gives undefined for a field that the record lacks. As in a source's `fields`, a name may hold the dots itself. */
export function pathReader(path: string[]): (record: unknown) => unknown {
  const [name] = path;
  const isInherited = name in Object.prototype || name in Array.prototype;
  const first = (record: unknown): unknown => {
    // A record that is only a number or text has one column, as it does in a sink.
    if (typeof record !== 'object') return name === 'value' ? record : undefined;
    return isInherited && !Object.hasOwn(record ?? {}, name) ? undefined : (record as Holder)?.[name];
  };
  if (path.length === 1) return first;
  const [rest, dotted] = [pathReader(path.slice(1)), pathReader([path.join('.')])];
  return (record) => {
    const holder = first(record);
    return typeof holder === 'object' ? rest(holder) : dotted(record);
  };
}

function fieldEvaluator({ row: parts, path }: Field): Evaluator {
  const read = path.length > 0 ? pathReader(path) : undefined;
  if (read && parts.length === 0) return (row) => read(row) ?? null;
  // A join reads these for every pair, and a property that the code names is found faster.
  if (read && `${parts}` === 'left') return (row) => read((row as Holder)?.left) ?? null;
  if (read && `${parts}` === 'right') return (row) => read((row as Holder)?.right) ?? null;
  return (row) => {
    let holder = row;
    for (const part of parts) holder = (holder as Holder)?.[part];
    return (read ? read(holder) : holder) ?? null;
  };
}

function callEvaluator(written: Call, environment: Environment): Evaluator {
  const args = written.args.map((arg) => evaluator(arg, environment));
  const fail = (error: unknown): never => {
    throw blame(error, textOf(written), written.at);
  };
  const own = Object.hasOwn(environment.functions, written.name) && environment.functions[written.name];
  const name = builtInName(written.name);
  const scalar = typeof own === 'function' ? undefined : SCALARS.get(name);
  if (scalar) return strict(checked(written, scalar), withTypedConstant(written, args), fail);

  let evaluate: Evaluator;
  try {
    if (typeof own === 'function') evaluate = (row) => ownResult(own(...args.map((arg) => arg(row))));
    else if (Object.hasOwn(FORMS, name))
      evaluate = checked(written, FORMS[name])(args, written.args, environment.tables);
    else throw unknownFunction(written, environment);
  } catch (error) {
    fail(error);
  }
  return (row) => {
    try {
      return evaluate(row);
    } catch (error) {
      return fail(error);
    }
  };
}

/** A user's function keeps its letter case, so a built-in one may be written in any. */
const builtInName = (name: string): string => (FUNCTION_NAMES.includes(name) ? name : name.toLowerCase());

function checked<Run>({ name, args, at }: Call, [least, most, run]: [number, number, Run]): Run {
  if (args.length >= least && args.length <= most) return run;
  const count = least === most ? least : most === Infinity ? `${least} or more` : `${least} to ${most}`;
  throw new QueryError(`${name} takes ${count} argument${most === 1 ? '' : 's'}, not ${args.length}`, at);
}

function unknownFunction({ name, at }: Call, { functions }: Environment): QueryError {
  const known = [...Object.keys(functions), ...FUNCTION_NAMES.filter((other) => /^[a-z]/.test(other))];
  const hint =
    didYouMean(name, known) ?? 'To add one, export it from a TypeScript file, and name that under "functions".';
  return new QueryError(`there is no function "${name}"`, at, hint);
}

function ownResult(result: unknown): unknown {
  if (result instanceof Promise) {
    result.catch(() => {});
    throw new TypeError('a function of a query cannot be async; look values up in a table, or use a module');
  }
  return result instanceof Date ? result.getTime() : (result ?? null);
}

/** In a comparison, a quoted constant takes the type of the other side. It is chosen as that side is evaluated. */
function withTypedConstant({ name, args: written }: Call, args: Evaluator[]): Evaluator[] {
  const [, second] = written;
  if (!COMPARISONS.includes(name) || second.kind !== 'constant' || typeof second.value !== 'string') return args;
  const text = second.value;
  const time = timeInText(text);
  if (time !== undefined) return [timesOf(args[0], name === '=' || name === '<>'), () => time];
  const [number, boolean] = [constantAsNumber(text) ?? text, booleanIn(text) ?? text];
  let other: unknown;
  const first: Evaluator = (row) => {
    other = args[0](row);
    return other;
  };
  return [first, () => (typeof other === 'string' ? text : typeof other === 'boolean' ? boolean : number)];
}

/** Beside a constant time, a value counts as the time that it stands for. Other text is simply unequal to that. */
function timesOf(read: Evaluator, isEquality: boolean): Evaluator {
  return (row) => {
    const value = read(row);
    if (typeof value === 'string') return isEquality ? (timeInText(value) ?? value) : (timestampIn(value) ?? value);
    return typeof value === 'number' && Math.abs(value) < Date.UTC(9999, 0) ? asTime(value) : value;
  };
}

function strict(run: Scalar[2], args: Evaluator[], fail: (error: unknown) => never): Evaluator {
  const [first, second] = args;
  if (args.length === 1) {
    return (row) => {
      const a = first(row);
      try {
        return a === null ? null : (run(a) ?? null);
      } catch (error) {
        return fail(error);
      }
    };
  }
  if (args.length === 2) {
    return (row) => {
      const a = first(row);
      const b = second(row);
      try {
        return a === null || b === null ? null : (run(a, b) ?? null);
      } catch (error) {
        return fail(error);
      }
    };
  }
  return (row) => {
    const values = args.map((arg) => arg(row));
    try {
      return values.includes(null) ? null : (run(...values) ?? null);
    } catch (error) {
      return fail(error);
    }
  };
}
