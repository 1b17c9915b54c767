/** Each building block of the workflow schema notes what it takes, so that a JSON Schema can be derived from it. */
import type { z } from 'zod';

type Part = z.core.$ZodType;

export type Form =
  | { kind: 'text' | 'flag' | 'duration'; expected: string }
  | { kind: 'integer'; expected: string; min: number; max: number }
  | { kind: 'choice'; choices: readonly string[] }
  | { kind: 'either'; options: Part[] }
  | { kind: 'list'; item: Part; mayBeEmpty?: boolean }
  | { kind: 'named'; item: Part }
  | { kind: 'mapping'; shape: z.ZodRawShape; others?: Part }
  | { kind: 'byType'; schemas: Record<string, Part> };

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
