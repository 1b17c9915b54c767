/**
 * The building blocks of the workflow schema. Scalars arrive as text, and each fault carries a hint. Each block notes
 * its `Form`, from which the JSON Schema for editors is derived.
 */

import * as z from 'zod';
import type { Problem } from '../../base/errors.js';
import { toMilliseconds } from '../../base/quantities.js';
import { isRecord } from '../field-reader.js';
import type { Path, PathProblem } from '../graph.js';
import { didYouMean, suggestOrList } from '../suggest.js';

export type Schema<T> = z.ZodType<T, unknown>;

type Part = z.core.$ZodType;

export type Form =
  | { kind: 'text' | 'flag' | 'duration'; expected: string }
  | { kind: 'integer'; expected: string; min: number; max: number }
  | { kind: 'choice'; choices: readonly string[] }
  | { kind: 'either'; options: Part[] }
  | { kind: 'list'; item: Part; mayBeEmpty?: boolean }
  | { kind: 'named'; item: Part }
  | { kind: 'mapping'; shape: z.ZodRawShape; others?: Part }
  | { kind: 'byType'; schemas: Record<string, Part>; other?: { pattern: RegExp; schema: Part } };

const forms = new WeakMap<Part, Form>();

export function withForm<S extends Part>(schema: S, form: Form): S {
  forms.set(schema, form);
  return schema;
}

/** Looks through refinements, defaults and transforms to the building block inside. */
export function formOf(schema: Part | undefined): Form | undefined {
  if (!schema) return undefined;
  const inner = schema._zod.def as { innerType?: Part; in?: Part; out?: Part };
  return forms.get(schema) ?? formOf(schema._zod.parent ?? inner.innerType ?? inner.in) ?? formOf(inner.out);
}

/** Reports a fault of the value, or of a key inside it. Its message follows the key's name. */
export type Refuse = (message: string, hint?: string, path?: Path) => never;

function refuser(context: z.core.ParsePayload): Refuse {
  return (message, hint, path = []) => {
    context.issues.push({ code: 'custom', input: context.value, message, path, params: { hint } });
    return z.NEVER;
  };
}

export function hintOf(issue: z.core.$ZodIssue): Problem['hint'] {
  return issue.code === 'custom' ? issue.params?.hint : undefined;
}

function mismatch(input: unknown, expected: string, refuse: Refuse): never {
  if (input === undefined || input === null) return refuse('is missing', `Give it ${expected}.`);
  const found = Array.isArray(input) ? 'a list' : isRecord(input) ? 'a map' : JSON.stringify(input);
  return refuse(`cannot be ${found}`, `It takes ${expected}.`);
}

/** `read` gives undefined for text that is not what is `expected`. */
export function scalar<T>(expected: string, read: (text: string, refuse: Refuse) => T | undefined): Schema<T> {
  const schema = z.transform((input: unknown, context) => {
    const refuse = refuser(context);
    return (typeof input === 'string' ? read(input, refuse) : undefined) ?? mismatch(input, expected, refuse);
  });
  return withForm(schema, { kind: 'text', expected });
}

export function text(expected = 'text', problemOf?: (text: string) => string | undefined): Schema<string> {
  return scalar(expected, (value, refuse) => {
    const problem = value === '' ? undefined : problemOf?.(value);
    return problem ? refuse(`is not valid: ${problem}`) : value || undefined;
  });
}

export const site: Schema<string | undefined> = text('the name of a site').optional();

export function integer(min: number, max: number, expected = `a whole number from ${min} to ${max}`): Schema<number> {
  const schema = scalar(expected, (value) => {
    const number = /^\s*\+?\d+(\.0+)?\s*$/.test(value) ? Number(value) : Number.NaN;
    return number >= min && number <= max ? number : undefined;
  });
  return withForm(schema, { kind: 'integer', expected, min, max });
}

export const flag: Schema<boolean> = scalar('true or false', (value) => {
  if (/^(true|yes|on|1)$/i.test(value)) return true;
  return /^(false|no|off|0)$/i.test(value) ? false : undefined;
});
withForm(flag, { kind: 'flag', expected: 'true or false' });

export function duration(longest?: string): Schema<number> {
  const expected = `a duration such as 250ms, ${longest ? `up to ${longest}` : '30s, 5m, 1h or 7d'}`;
  const mostMs = longest ? toMilliseconds(longest) : Infinity;
  const schema = scalar(expected, (value, refuse) => {
    if (Number(value) > 0) {
      const seconds = Number(value) * 1000 > mostMs ? '' : `${value}s for seconds or `;
      return refuse('needs a unit', `Write ${seconds}${value}ms for milliseconds.`);
    }
    try {
      const milliseconds = toMilliseconds(value);
      if (milliseconds > mostMs) return refuse('is too long', `The most is ${longest}.`);
      return milliseconds;
    } catch {
      return undefined;
    }
  });
  return withForm(schema, { kind: 'duration', expected });
}

export function positiveDuration(example: string, longest?: string): Schema<number> {
  return choose([duration(longest)], (input, refuse) => {
    if (duration().safeParse(input).data === 0) refuse('cannot be 0', `Give it a duration such as ${example}.`);
    return duration(longest);
  });
}

export function oneOf<const T extends string>(choices: readonly T[]): Schema<T> {
  const schema = scalar(`one of ${choices.join(', ')}`, (value, refuse) => {
    const choice = choices.find((candidate) => candidate === value.toLowerCase());
    return choice ?? refuse(`cannot be "${value}"`, suggestOrList(value, choices));
  });
  return withForm(schema, { kind: 'choice', choices });
}

/** Picks one of `options` from the input. Unlike a union, it reports the faults of the form that the user meant. */
export function choose<T>(options: z.ZodType[], pick: (input: unknown, refuse: Refuse) => Schema<T>): Schema<T> {
  return withForm(picked(pick), { kind: 'either', options });
}

/** The same, for what has no JSON Schema or states its own form. */
export function picked<T>(pick: (input: unknown, refuse: Refuse) => Schema<T>): Schema<T> {
  return z.transform((input: unknown, context) => {
    const refuse = refuser(context);
    const result = pick(input, refuse).safeParse(input);
    for (const issue of result.error?.issues ?? []) refuse(issue.message, hintOf(issue), issue.path as Path);
    return result.data as T;
  });
}

function wrong(expected: string): Schema<never> {
  return z.transform((input: unknown, context) => mismatch(input, expected, refuser(context)));
}

/** One item stands for a list of one. */
export function list<T>(item: Schema<T>): Schema<T[]> {
  const single = item.transform((value) => [value]);
  const several = z.array(item);
  const schema = picked((input, refuse) => {
    if (Array.isArray(input) && input.length === 0) refuse('is an empty list', 'Give it at least one entry.');
    return Array.isArray(input) ? several : single;
  });
  return withForm(schema, { kind: 'list', item });
}

/** A map whose keys the user chooses. */
export function named<T>(item: Schema<T>, expected: string): Schema<Record<string, T>> {
  const record = z.record(z.string(), item);
  const schema = picked((input) => (isRecord(input) ? record : wrong(expected)));
  return withForm(schema, { kind: 'named', item });
}

/** What other tools call our keys. */
const SYNONYMS: Record<string, string[]> = {
  from: ['input', 'inputs', 'source', 'sources'],
  url: ['broker', 'server', 'host', 'uri'],
  brokers: ['broker', 'url', 'servers', 'bootstrap.servers', 'bootstrapServers'],
  start: ['offset', 'auto.offset.reset', 'fromBeginning'],
  path: ['file', 'filename'],
  module: ['file', 'path', 'script'],
  username: ['user'],
  params: ['parameters', 'config', 'options'],
  replicas: ['parallelism', 'instances'],
  time: ['timestamp'],
};

/** Keys that are easily put on the wrong level. */
const BELONGS: Record<string, string> = {
  history: 'Put it under "storage".',
  syncInterval: 'Put it under "storage".',
  latency: 'Put it at the top level of the workflow, beside "sources".',
};

/**
 * A map with fixed keys; one left empty counts as left out. `rules` check keys against each other, as written.
 * With `others`, any other key is allowed and takes that.
 */
export function mapping<Shape extends z.ZodRawShape>(
  shape: Shape,
  rules?: (given: Record<string, unknown>, refuse: Refuse) => void,
  others?: z.ZodType,
): Schema<z.output<z.ZodObject<Shape>>> {
  const keys = Object.keys(shape);
  const filled = (input: unknown): Record<string, unknown> =>
    Object.fromEntries(Object.entries(input as object).filter(([, value]) => value !== null && value !== ''));
  const object = z.preprocess(
    filled,
    others ? (z.object(shape).catchall(others) as z.ZodObject<Shape>) : z.object(shape),
  );
  const schema = picked((input, refuse) => {
    if (!isRecord(input)) return wrong(`a map with the keys ${keys.join(', ')}`);
    for (const key of Object.keys(input).filter((given) => !others && !keys.includes(given))) {
      const synonym = keys.find((known) => SYNONYMS[known]?.includes(key));
      const hint = Object.hasOwn(BELONGS, key) ? BELONGS[key] : suggestOrList(key, keys);
      refuse('is not a known key', synonym ? didYouMean(synonym, keys) : hint, [key]);
    }
    rules?.(filled(input), refuse);
    return object;
  });
  return withForm(schema, { kind: 'mapping', shape, others });
}

/** A map whose `type` decides its other keys. `other` takes each further type that fits its pattern. */
export function byType<T>(
  schemas: Record<string, Schema<T>>,
  other?: { pattern: RegExp; schema: Schema<T> },
): Schema<T> {
  const types = Object.keys(schemas);
  const unknownType = z.object({ type: oneOf(types) }) as unknown as Schema<never>;
  const schema = picked((input) => {
    if (!isRecord(input)) return wrong(`a map with a type (${types.join(', ')})`);
    if (typeof input.type !== 'string') return unknownType;
    const type = input.type.toLowerCase();
    if (types.includes(type)) return schemas[type];
    return other?.pattern.test(type) ? other.schema : unknownType;
  });
  return withForm(schema, { kind: 'byType', schemas, other });
}

/** `whole` names what the file is, for a fault of all of it. */
export function problemOfIssue(issue: z.core.$ZodIssue, whole: string): PathProblem {
  const path = issue.path as Path;
  const subject = path.map((step, index) => (typeof step === 'number' ? `[${step}]` : index ? `.${step}` : step));
  return { path, message: `${subject.join('') || whole} ${issue.message}`, hint: hintOf(issue) };
}

/** A number from 0 that need not be whole. */
export function number(expected: string, allows: (value: number) => boolean = () => true): Schema<number> {
  return scalar(expected, (written) => {
    const value = /^\s*\+?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*$/i.test(written) ? Number(written) : Number.NaN;
    return Number.isFinite(value) && allows(value) ? value : undefined;
  });
}

export const amount = number('a number from 0');
export const fraction = number('a number from 0 to 1', (value) => value <= 1);
export const positive = (expected = 'a number'): Schema<number> => number(`${expected} above 0`, (value) => value > 0);
