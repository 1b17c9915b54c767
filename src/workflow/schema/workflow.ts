/**
 * The schema of a whole workflow file, and the way back from a spec to what a file would say, so that one schema
 * checks both.
 */

import { isDeepStrictEqual } from 'node:util';
import * as z from 'zod';
import { BYTES_IN } from '../../base/quantities.js';
import { builtInConnectors, DERIVED_KEYS, type Registry } from '../connectors.js';
import { isRecord } from '../field-reader.js';
import type { Path } from '../graph.js';
import type { Budget, StorageSpec, WorkflowSpec } from '../spec.js';
import { broker } from './broker.js';
import { sinkSchema, sourceSchema } from './connectors.js';
import { cluster } from './kafka.js';
import { scheduling } from './scheduling.js';
import { edge, edges, service } from './services.js';
import { choose, type Form, formOf, mapping, named, oneOf, positiveDuration, type Schema, scalar } from './values.js';

const SMALLEST = 64_000;

const size = scalar('a size such as 500MB or 2GB', (value, refuse) => {
  if (Number(value) > 0) return refuse('needs a unit', `Write ${value}MB for megabytes or ${value}GB for gigabytes.`);
  const [, number, unit] = /^\s*(\d+(?:\.\d+)?)\s*([kmgt]i?)?b?\s*$/.exec(value.toLowerCase()) ?? [];
  if (number === undefined) return undefined;
  const bytes = Math.round(Number(number) * (BYTES_IN[unit] ?? 1));
  if (!Number.isSafeInteger(bytes)) return refuse('is too large', 'The most is 9000TB.');
  return bytes >= SMALLEST ? bytes : refuse('is too small', 'The least is 64kB.');
});

/** A size alone stands for a map with that size. */
function budget(defaultSize: string, policy: Budget['whenFull']): Schema<Budget> {
  const whole = mapping({
    size: size.prefault(defaultSize),
    whenFull: oneOf([...new Set<Budget['whenFull']>(['push-back', 'drop-oldest', policy])]).default(policy),
  });
  const short = size.transform((bytes): Budget => ({ size: bytes, whenFull: policy }));
  return choose([short, whole], (input) => (isRecord(input) ? whole : short)).prefault({});
}

export const storage: Schema<StorageSpec> = mapping({
  journal: budget('4GB', 'push-back'),
  outbox: budget('4GB', 'push-back'),
  deadLetters: budget('4GB', 'drop-unreadable'),
  bundles: size.prefault('500MB'),
  syncInterval: positiveDuration('8ms', '250ms').prefault('8ms'),
});

// The name becomes a folder and a part of URLs.
const name = scalar('a name of letters, digits, "-" and "_", at most 100 long', (value) =>
  /^[\p{L}\p{N}][\p{L}\p{M}\p{N}_-]{0,99}$/u.test(value) ? value.normalize() : undefined,
);

const nodes = (kind: string): string => `a map with a name for each ${kind}, and its keys below that name`;

/** Both names default to the file's. */
type Written = Omit<WorkflowSpec, 'name' | 'cluster'> & { name?: string; cluster?: z.output<typeof cluster> };

let built: { registry: Registry; schema: Schema<Written> } | undefined;

/** It depends on the connectors that are registered. */
export function workflowSchema(): Schema<Written> {
  const registry = builtInConnectors();
  if (built?.registry !== registry) built = { registry, schema: schemaWith(registry) };
  return built.schema;
}

function schemaWith(registry: Registry): Schema<Written> {
  return mapping(
    {
      name: name.optional(),
      broker: broker.prefault({}),
      storage: storage.prefault({}),
      scheduling: scheduling.optional(),
      cluster: cluster.optional(),
      sources: named(sourceSchema(registry), nodes('source')),
      services: named(service, nodes('service')).prefault({}),
      sinks: named(sinkSchema(registry), nodes('sink')).prefault({}),
    },
    ({ sources }, refuse) => {
      if (isRecord(sources) && Object.keys(sources).length === 0) refuse('is empty', 'Add a source.', ['sources']);
    },
  );
}

type Part = z.core.$ZodType | undefined;

/** Whether loading a workflow adds this key to the map at `path`. */
function isDerived([section, ...rest]: Path, key: string): boolean {
  if (section === 'scheduling') return rest.length === 0 && key === 'bundle';
  return (section === 'sources' || section === 'sinks') && rest.length === 1 && DERIVED_KEYS[section].includes(key);
}

/** What does not fit the schema is passed on as it is, for the schema to refuse. */
export function asWritten(spec: unknown): unknown {
  return written(workflowSchema(), spec, []);
}

export function writtenEdges(from: unknown): unknown {
  return written(edges, from, []);
}

function written(schema: Part, value: unknown, path: Path): unknown {
  const form = formOf(schema);
  if (!form) return value;
  if (form.kind === 'either') {
    const fits = (option: Part): boolean => shapeOf(formOf(option)) === shapeOfValue(value);
    return written(form.options.find(fits) ?? form.options[0], value, path);
  }
  if (typeof value === 'number') return `${value}${unitOf(form, path)}`;
  if (typeof value === 'boolean') return String(value);
  if (form.kind === 'list') {
    const item = (one: unknown): unknown => written(form.item, form.item === edge ? withWholeNode(one) : one, path);
    return Array.isArray(value) ? value.map(item) : item(value);
  }
  if (!isRecord(value)) return value;
  if (form.kind === 'byType') {
    return written(own(form.schemas, String(value.type).toLowerCase()) ?? form.other?.schema, value, path);
  }
  if (form.kind !== 'named' && form.kind !== 'mapping') return value;
  const entries = Object.entries(value).flatMap(([key, inner]) => {
    if (inner === undefined || isDerived(path, key)) return [];
    const part = form.kind === 'named' ? form.item : (own(form.shape, key) ?? form.others);
    // Some rules refuse a key that is written, whatever its value.
    const isDefault = form.kind === 'mapping' && part && isDeepStrictEqual(z.safeParse(part, undefined).data, inner);
    return isDefault ? [] : [[key, written(part, inner, [...path, key])]];
  });
  return Object.fromEntries(entries);
}

function shapeOf(form: Form | undefined): string {
  if (form?.kind === 'list') return 'list';
  return form?.kind === 'mapping' || form?.kind === 'named' || form?.kind === 'byType' ? 'map' : 'scalar';
}

function shapeOfValue(value: unknown): string {
  if (Array.isArray(value)) return 'list';
  return isRecord(value) ? 'map' : 'scalar';
}

/** A spec counts milliseconds and bytes. */
function unitOf(form: Form, path: Path): string {
  if (form.kind === 'duration') return 'ms';
  return path[0] === 'storage' ? 'B' : '';
}

function withWholeNode(input: unknown): unknown {
  if (!isRecord(input) || input.output === undefined) return input;
  const { node, output, ...settings } = input;
  return { node: `${node}.${output}`, ...settings };
}

function own(parts: Record<string, Part>, key: string): Part {
  return Object.hasOwn(parts, key) ? parts[key] : undefined;
}
