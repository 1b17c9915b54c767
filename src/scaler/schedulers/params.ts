/** Checks a scheduler's params, which may be numbers or, from a workflow file, text. */

import type { z } from 'zod';
import { ContraflowError } from '../../base/errors.js';
import { hintOf, mapping, type Refuse } from '../../workflow/schema/values.js';

/** Checks a scheduler's params, which may be numbers or, from a workflow file, text. */
export function readParams<Shape extends z.ZodRawShape>(
  scheduler: string,
  params: Record<string, unknown>,
  shape: Shape,
  rules?: (values: z.output<z.ZodObject<Shape>>, refuse: (...fault: Parameters<Refuse>) => void) => void,
): z.output<z.ZodObject<Shape>> {
  const asText = Object.entries(params).map(([key, it]) => [key, typeof it === 'number' ? String(it) : it]);
  const result = mapping(shape).safeParse(Object.fromEntries(asText));
  const problems = (result.error?.issues ?? []).map((issue) => ({
    message: `${scheduler}: params.${issue.path.join('.')} ${issue.message}`,
    hint: Object.keys(shape).length > 0 ? hintOf(issue) : 'This scheduler takes no params.',
  }));
  if (result.success)
    rules?.(result.data, (message, hint) => problems.push({ message: `${scheduler}: ${message}`, hint }));
  if (!result.success || problems.length > 0) throw new ContraflowError('WORKFLOW_INVALID', problems);
  return result.data;
}
