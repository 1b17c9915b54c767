/** An expression of a planned query. It is plain data, which `run/` evaluates and never turns into code. */

export type Expression = Constant | Field | Call;

export interface Constant {
  kind: 'constant';
  value: string | number | boolean | null;
  /** It was written as an INTERVAL, and is in milliseconds. */
  interval?: true;
}

export interface Field {
  kind: 'field';
  /** The way to a record or a result within the row, which joins and other steps have wrapped. */
  row: string[];
  /** The way on from there, as the query wrote it. */
  path: string[];
  /** Stands before the path in messages and in the names of states. */
  label: string;
}

/** An operator or a function. The names that the planner makes up begin with `$`. */
export interface Call {
  kind: 'call';
  name: string;
  args: Expression[];
  /** Its offset in the query's text. */
  at?: number;
}

export const constant = (value: Constant['value']): Constant => ({ kind: 'constant', value });
export const field = (row: string[], path: string[] = [], label = ''): Field => ({ kind: 'field', row, path, label });
export const call = (name: string, args: Expression[], at?: number): Call => ({ kind: 'call', name, args, at });

export function isCall<Name extends string>(
  expression: Expression,
  ...names: Name[]
): expression is Call & { name: Name } {
  return expression.kind === 'call' && (names as string[]).includes(expression.name);
}

/** Top down: a part for which `replace` gives nothing is searched further. */
export function rewritten(expression: Expression, replace: (part: Expression) => Expression | undefined): Expression {
  const replacement = replace(expression);
  if (replacement || expression.kind !== 'call') return replacement ?? expression;
  return { ...expression, args: expression.args.map((arg) => rewritten(arg, replace)) };
}

export function partsOf(expression: Expression): Expression[] {
  return expression.kind === 'call' ? [expression, ...expression.args.flatMap(partsOf)] : [expression];
}

export const fieldsOf = (expression: Expression): Field[] =>
  partsOf(expression).filter((part) => part.kind === 'field');

/** It reads neither a row nor a table. The planner's own calls, such as the start of a session, stand for a row's. */
export const isConstant = (expression: Expression): boolean =>
  partsOf(expression).every(
    (part) => part.kind === 'constant' || (part.kind === 'call' && !/^(\$(?!from_)|zones?_at$)/.test(part.name)),
  );

/** The same value, once the row has become the part `name` of another. */
export function inside(name: string, expression: Expression, label = ''): Expression {
  return rewritten(expression, (part) =>
    part.kind === 'field' ? field([name, ...part.row], part.path, label + part.label) : undefined,
  );
}

/** Undoes `inside`. Undefined if it reads any other part. */
export function outside(name: string, expression: Expression): Expression | undefined {
  if (fieldsOf(expression).some(({ row }) => row[0] !== name)) return undefined;
  return rewritten(expression, (part) => (part.kind === 'field' ? { ...part, row: part.row.slice(1) } : undefined));
}

const isSamePath = (a: string[], b: string[]): boolean =>
  a.length === b.length && a.every((name, at) => name === b[at]);

export function isSame(a: Expression | undefined, b: Expression | undefined): boolean {
  if (!a || !b) return false;
  if (a.kind === 'constant') return b.kind === 'constant' && a.value === b.value;
  if (a.kind === 'field') return b.kind === 'field' && isSamePath(a.row, b.row) && isSamePath(a.path, b.path);
  if (b.kind !== 'call' || a.name !== b.name || a.args.length !== b.args.length) return false;
  return a.args.every((arg, at) => isSame(arg, b.args[at]));
}

export function conjunctsOf(condition: Expression): Expression[] {
  return isCall(condition, 'AND') ? condition.args.flatMap(conjunctsOf) : [condition];
}

export const allOf = (conditions: Expression[]): Expression =>
  conditions.length === 1 ? conditions[0] : call('AND', conditions);

/** An operator's name has no lower-case letter. */
const isOperator = ({ name, args }: Call): boolean => !/[a-z]/.test(name) && args.length > 0;

/** Much as it was written. The names of stored states are made of it, so it must stay the same between releases. */
export function textOf(expression: Expression): string {
  if (expression.kind === 'field') return expression.label + expression.path.join('.');
  if (expression.kind === 'constant') {
    const { value } = expression;
    return typeof value === 'string' ? `'${value}'` : String(value ?? 'NULL');
  }
  const { name, args } = expression;
  if (name.startsWith('$window_')) return name.slice(1);
  if (name === '$either' || name === '$matched') return textOf(args[0]);
  if (!isOperator(expression) || name === 'CASE') return `${name.replace('$', '')}(${args.map(textOf).join(', ')})`;
  const operands = args.map((arg) => (arg.kind === 'call' && isOperator(arg) ? `(${textOf(arg)})` : textOf(arg)));
  if (name === 'IN') return `${operands[0]} IN (${operands.slice(1).join(', ')})`;
  if (operands.length > 1) return operands.join(` ${name} `);
  return /^(IS |::)/.test(name) ? `${operands[0]} ${name}` : `${name} ${operands[0]}`;
}

/** A fault of a query, or of a value that it met, at an offset in its text. */
export class QueryError extends Error {
  constructor(
    message: string,
    readonly at: number | undefined,
    readonly hint?: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}
