/** Reads the settings of a user's own connector by whichever kind of schema it declares. */

import { ContraflowError, messageOf } from '../base/errors.js';
import type { Path, PathProblem } from '../workflow/graph.js';
import { suggestOrList } from '../workflow/suggest.js';

/** The part of https://standardschema.dev that is used here. Zod, Valibot and ArkType all have it. */
export interface StandardSchema<Output = unknown> {
  readonly '~standard': {
    readonly validate: (value: unknown) => StandardResult<Output> | Promise<StandardResult<Output>>;
  };
}

type StandardResult<Output> =
  { readonly value: Output; readonly issues?: undefined } | { readonly issues: readonly StandardIssue[] };

interface StandardIssue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

/** A `param`, or any other function that gives the value to use and throws at a bad one. */
type Read = (given: never) => unknown;

export type SettingsSchema = StandardSchema | Read | Record<string, StandardSchema | Read> | undefined;

type OutputOf<Schema> =
  Schema extends StandardSchema<infer Output> ? Output : Schema extends (given: never) => infer Output ? Output : never;

export type SettingsOf<Schema extends SettingsSchema> = Schema extends undefined
  ? Record<string, unknown>
  : Schema extends StandardSchema | Read
    ? OutputOf<Schema>
    : { [Name in keyof Schema]: OutputOf<Schema[Name]> };

export interface ReadSettings {
  settings: Record<string, unknown>;
  /** Each message follows the name of its setting, as in "url is missing". */
  faults: PathProblem[];
}

/** Fills in defaults, and gives every fault at once. `commonKeys` are offered too, for a key that is not known. */
export function readSettings(
  { settings: schema, docs = {} }: { settings?: SettingsSchema; docs?: Readonly<Record<string, string>> },
  written: Record<string, unknown>,
  commonKeys: readonly string[] = [],
): ReadSettings {
  // A key that is left empty counts as left out.
  const given = Object.fromEntries(Object.entries(written).filter(([, value]) => value !== null && value !== ''));
  if (schema === undefined) return { settings: given, faults: [] };

  const names = settingNames(schema);
  const faults: PathProblem[] = [];
  const settings = readAll(schema, given, faults) as Record<string, unknown> | undefined;
  for (const fault of faults) fault.hint ??= docs[String(fault.path[0])];

  // Most schemas drop a key that they do not know, and a loose one passes it on.
  const passesOn = (key: string): boolean => (settings ? Object.hasOwn(settings, key) : isLoose(schema));
  const unknown = Object.keys(given).filter((key) => names && !names.includes(key) && !passesOn(key));
  const known = [...(names ?? []), ...commonKeys];
  const ofKeys = unknown.map((key) => ({
    path: [key],
    message: 'is not a known key',
    hint: suggestOrList(key, known),
  }));
  // A strict schema has refused the same keys in its own words, as a fault of the whole.
  const ofValues = faults.filter(
    ({ path }) => unknown.length === 0 || (path.length > 0 && !unknown.includes(`${path[0]}`)),
  );
  return { settings: settings ?? {}, faults: [...ofKeys, ...ofValues] };
}

/** For settings that were checked when the workflow was loaded. */
export function settingsOrThrow(
  connector: Parameters<typeof readSettings>[0],
  written: Record<string, unknown>,
): object {
  const { settings, faults } = readSettings(connector, written);
  const problems = faults.map(({ path, message, hint }) => ({ message: `${path.join('.')} ${message}`.trim(), hint }));
  if (problems.length > 0) throw new ContraflowError('WORKFLOW_INVALID', problems);
  return settings;
}

interface Introspectable {
  /** Of a `paramSchema`, a Zod object and a Valibot object. */
  names?: readonly string[];
  shape?: object;
  entries?: object;
}

/** The settings that a schema declares, if it shows them. */
export function settingNames(schema: SettingsSchema): readonly string[] | undefined {
  if (schema === undefined) return undefined;
  if (!isStandard(schema) && typeof schema !== 'function') return Object.keys(schema);
  const { names, shape, entries } = schema as Introspectable;
  const properties = shape ?? entries ?? jsonSchemaOf(schema)?.properties;
  return names ?? (properties && Object.keys(properties));
}

/** Where a name such as `tls.ca` leaves what the schema declares, as far as the schema shows that. */
export function undeclaredStep(
  schema: SettingsSchema,
  [step, ...rest]: string[],
): { step: string; names: readonly string[] } | undefined {
  const names = step === undefined ? undefined : settingNames(schema);
  if (!schema || !names) return undefined;
  if (!names.includes(step)) return { step, names };
  const { shape, entries } = schema as Introspectable;
  const inner = isStandard(schema) || typeof schema === 'function' ? (shape ?? entries) : schema;
  return undeclaredStep(inner && Reflect.get(inner, step), rest);
}

interface JsonSchema {
  properties?: object;
  additionalProperties?: unknown;
}

function jsonSchemaOf(schema: object): JsonSchema | undefined {
  try {
    const standard = Reflect.get(schema, '~standard') as { jsonSchema: { input(options: object): JsonSchema } };
    return standard.jsonSchema.input({ target: 'draft-07' });
  } catch {
    // Few libraries offer one, and not for every schema.
    return undefined;
  }
}

function isLoose(schema: object): boolean {
  return Boolean(jsonSchemaOf(schema)?.additionalProperties);
}

function isStandard(schema: object): schema is StandardSchema {
  return '~standard' in schema;
}

function readAll(schema: NonNullable<SettingsSchema>, given: Record<string, unknown>, faults: PathProblem[]): unknown {
  if (isStandard(schema) || typeof schema === 'function') return readOne(schema, given, [], faults);
  return Object.fromEntries(
    Object.entries(schema).map(([name, read]) => [name, readOne(read, given[name], [name], faults)]),
  );
}

function readOne(schema: StandardSchema | Read, given: unknown, path: Path, faults: PathProblem[]): unknown {
  try {
    if (!isStandard(schema)) return schema(given as never);
    const result = schema['~standard'].validate(given);
    if (result instanceof Promise) {
      result.catch(() => {});
      throw new Error('cannot be checked, because the schema is asynchronous');
    }
    if (!result.issues) return result.value;
    faults.push(...result.issues.map((issue) => faultOfIssue(issue, given, path)));
  } catch (error) {
    // A `paramSchema` reports each parameter apart.
    const { faults: apart } = Object(error) as { faults?: { name: string; message: string }[] };
    const ofParams = apart?.map(({ name, message }) => ({
      path: [...path, name],
      message: `is not valid: ${message}`,
    }));
    faults.push(...(ofParams ?? [{ path, message: messageOf(error) }]));
  }
  return undefined;
}

function faultOfIssue({ message, path = [] }: StandardIssue, given: unknown, at: Path): PathProblem {
  const steps = path.map((step) => (typeof step === 'object' ? step.key : step)) as Path;
  const value = steps.reduce<unknown>((inner, step) => Object(inner)[step], given);
  return { path: [...at, ...steps], message: value === undefined ? 'is missing' : `is not valid: ${message}` };
}
