/** Which fields of an input's records a query can tell apart. A source need not decode the others. */

import type { Field } from '../expression.js';
import { ANY_INPUT, inputsOf, type Query, type Step, stepsOf } from '../query.js';

/** These pass a row on, alone or within the part `row` or `left` of another. */
const PASSING: Step['kind'][] = ['filter', 'retime', 'hop', 'lookup', 'union'];
const WRAPPERS = ['row', 'left'];

/** It keeps and gives only the values of its expressions. A row that may be revised would be kept as it is. */
const summarises = (step: Step): boolean => step.kind === 'project' || (step.kind === 'aggregate' && !step.revision);

const isWholeRecord = ({ row, path }: Field): boolean =>
  path.length === 0 && row.every((part) => WRAPPERS.includes(part));

/** It searches all of a plan's parts, so that a new kind of clause cannot be forgotten. */
function fieldsIn(part: unknown, without: unknown[] = []): Field[] {
  if (typeof part !== 'object' || part === null || without.includes(part)) return [];
  if ((part as Field).kind === 'field') return [part as Field];
  return Object.values(part).flatMap((inner) => fieldsIn(inner, without));
}

/**
 * The names of the outermost fields, and some more. Undefined if a whole record may be kept or given out, as by a join,
 * `OVER` or `SELECT *`.
 */
export function fieldsRead(query: Query, input: string): string[] | undefined {
  const givesRecords = (step: Step): boolean =>
    step.kind === 'read' ? [input, ANY_INPUT].includes(step.input) : !summarises(step) && takesRecords(step);
  const takesRecords = (step: Step): boolean => inputsOf(step).some(givesRecords);
  const readsParts = (step: Step): boolean =>
    (summarises(step) || PASSING.includes(step.kind)) && !fieldsIn(step, inputsOf(step)).some(isWholeRecord);
  if (givesRecords(query.root) || !stepsOf(query.root).filter(takesRecords).every(readsParts)) return undefined;
  // A name may hold the dots of a path itself.
  return fieldsIn(query).flatMap(({ row, path }) => [...row, ...path.slice(0, 1), path.join('.')]);
}
