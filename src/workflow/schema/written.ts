/** Turns a spec back into what a workflow file would say, so that one schema checks files and specs alike. */
import { isDeepStrictEqual } from 'node:util';
import * as z from 'zod';
import { isRecord } from '../field-reader.js';
import type { Path } from '../graph.js';
import { edge, edges } from './edges.js';
import { type Form, formOf } from './form.js';
import { workflow } from './workflow.js';

type Part = z.core.$ZodType | undefined;

/** By section, the keys that loading a workflow adds. */
const DERIVED: Record<string, string[] | undefined> = { sources: ['assemble', 'schema'], scheduling: ['bundle'] };

/** What does not fit the schema is passed on as it is, for the schema to refuse. */
export function asWritten(spec: unknown): unknown {
  return written(workflow, spec, []);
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
  if (form.kind === 'byType') return written(own(form.schemas, String(value.type).toLowerCase()), value, path);
  if (form.kind !== 'named' && form.kind !== 'mapping') return value;
  const entries = Object.entries(value).flatMap(([key, inner]) => {
    if (inner === undefined || (form.kind === 'mapping' && !form.others && DERIVED[path[0]]?.includes(key))) return [];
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
