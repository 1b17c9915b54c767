/** The JSON Schema of workflow files, for editors. Rules between keys, and those of the graph, are left to `check`. */
import * as z from 'zod';
import { type Form, formOf } from './form.js';
import { meaningOf } from './meanings.js';
import { workflow } from './workflow.js';

export type JsonSchema = Record<string, unknown>;
type Part = z.core.$ZodType;

export function workflowJsonSchema(): JsonSchema {
  return {
    // The newest draft that every editor reads.
    $schema: 'http://json-schema.org/draft-07/schema#',
    title: 'Contraflow workflow',
    ...jsonSchemaOf(workflow),
    patternProperties: { '^(x-|\\$schema$)': { description: 'Ignored. An x- key is a place for YAML anchors.' } },
  };
}

/** `path` holds the fixed keys above the value. Throws for a transform that is not made of the building blocks. */
export function jsonSchemaOf(schema: Part, path: string[] = []): JsonSchema {
  const form = formOf(schema);
  if (form) return ofForm(form, path);
  const { $schema: _, ...plain } = z.toJSONSchema(schema);
  return plain;
}

/** Any value may come from the environment. */
const orVariable = (pattern: string): string => `^\\s*(${pattern})\\s*$|\\$\\{`;
const anyCase = (words: readonly string[]): string =>
  words.join('|').replace(/[a-z]/g, (letter) => `[${letter}${letter.toUpperCase()}]`);

const FLAG_WORDS = ['true', 'false', 'yes', 'no', 'on', 'off', '1', '0'];
const DURATION = '0|(\\d+(\\.\\d+)?\\s*[mshdMSHD][a-zA-Z]*\\s*)+';

function ofForm(form: Form, path: string[]): JsonSchema {
  const description = 'expected' in form ? `Takes ${form.expected}.` : undefined;
  switch (form.kind) {
    case 'text':
      return { description, type: ['string', 'number', 'boolean'] };
    case 'integer':
      return {
        description,
        type: ['integer', 'string'],
        minimum: form.min,
        maximum: form.max,
        pattern: orVariable('\\+?\\d+'),
      };
    case 'flag':
      return {
        description,
        type: ['boolean', 'integer', 'string'],
        minimum: 0,
        maximum: 1,
        pattern: orVariable(anyCase(FLAG_WORDS)),
      };
    case 'duration':
      // Only 0 needs no unit.
      return { description, type: ['string', 'integer'], minimum: 0, maximum: 0, pattern: orVariable(DURATION) };
    case 'choice':
      return { anyOf: [{ enum: form.choices }, { type: 'string', pattern: orVariable(anyCase(form.choices)) }] };
    case 'either': {
      const options = form.options.map((option) => jsonSchemaOf(option, path));
      return options.length === 1 ? options[0] : { description: options[0].description, anyOf: options };
    }
    case 'list': {
      const item = jsonSchemaOf(form.item, path);
      const minItems = form.mayBeEmpty ? 0 : 1;
      return { description: 'Takes one entry or a list.', anyOf: [item, { type: 'array', minItems, items: item }] };
    }
    case 'named': {
      const item = jsonSchemaOf(form.item, path);
      return { type: 'object', additionalProperties: z.safeParse(form.item, null).success ? orEmpty(item) : item };
    }
    case 'mapping':
      return {
        ...ofMapping(form.shape, path),
        additionalProperties: form.others ? orEmpty(jsonSchemaOf(form.others, [...path, '*'])) : false,
      };
    case 'byType':
      return ofTypes(form.schemas, path);
  }
}

export function requiredKeys(shape: z.ZodRawShape): string[] {
  return Object.keys(shape).filter((key) => !z.safeParse(shape[key], undefined).success);
}

function ofMapping(shape: z.ZodRawShape, path: string[]): JsonSchema {
  const required = requiredKeys(shape);
  const properties = Object.entries(shape).map(([key, part]) => {
    const value = jsonSchemaOf(part, [...path, key]);
    const { defaultValue } = part._zod.def as { defaultValue?: unknown };
    const description = [meaningOf([...path, key]), value.description].filter(Boolean).join(' ');
    const shown = typeof defaultValue === 'object' ? undefined : defaultValue;
    return [key, { ...(required.includes(key) ? value : orEmpty(value)), description, default: shown }];
  });
  return { type: 'object', properties: Object.fromEntries(properties), required };
}

function ofTypes(schemas: Record<string, Part>, path: string[]): JsonSchema {
  const type = ofForm({ kind: 'choice', choices: Object.keys(schemas) }, path);
  return {
    type: 'object',
    required: ['type'],
    properties: { type: { ...type, description: meaningOf([...path, 'type']) } },
    allOf: Object.entries(schemas).map(([name, schema]) => ({
      if: { required: ['type'], properties: { type: { type: 'string', pattern: `^${anyCase([name])}$` } } },
      // biome-ignore lint/suspicious/noThenProperty: a keyword of JSON Schema
      then: jsonSchemaOf(schema, [...path, name]),
    })),
  };
}

/** A key that is left empty counts as left out. */
function orEmpty(schema: JsonSchema): JsonSchema {
  if (Array.isArray(schema.anyOf)) return { ...schema, anyOf: [...schema.anyOf, { type: 'null' }] };
  return schema.type ? { ...schema, type: [schema.type, 'null'].flat() } : schema;
}
