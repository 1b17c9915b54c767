/** The keys of a problem file. Scalars arrive as text, as they do from a workflow file. */
import * as z from 'zod';
import { SITE_POLICIES } from '../workflow/scheduling.js';
import {
  amount,
  flag,
  integer,
  list,
  mapping,
  oneOf,
  picked,
  positive,
  type Schema,
  text,
} from '../workflow/schema/values.js';

const count = (least: number): Schema<number> =>
  integer(least, Number.MAX_SAFE_INTEGER, `a whole number from ${least}`);
const name = text('a name');

function listOf<T>(item: Schema<T>): Schema<T[]> {
  const [empty, filled] = [z.array(item), list(item)];
  return picked<T[]>((input, refuse) => {
    if (input === undefined) return z.transform(() => refuse('is missing', 'Give it a list.'));
    return Array.isArray(input) && input.length === 0 ? empty : filled;
  });
}

const offer = mapping({ name, mips: positive(), centsPerSecond: amount, bootSeconds: amount.default(0) });

const cloud = mapping({
  name,
  offers: list(offer),
  egressCentsPerMB: amount.default(0),
  slots: count(0).optional(),
  failures: count(0).optional(),
  megabytesPerSecond: positive().optional(),
  latencyMs: amount.optional(),
});

export const SERVICE_DEFAULTS = { unitMB: 1, backlog: 0, concurrency: 1, min: 1, max: Infinity };
export const MODEL_DEFAULTS = {
  policy: 'cost' as const,
  drainSeconds: 10,
  wholeUnits: true,
  noisy: false,
  federated: false,
};

const source = mapping({ id: name, rate: amount, cloud: name, unitMB: amount.default(SERVICE_DEFAULTS.unitMB) });

const service = mapping({
  id: name,
  mi: amount.optional(),
  gamma: amount.default(1),
  cloud: name.optional(),
  unitMB: amount.default(SERVICE_DEFAULTS.unitMB),
  rate: amount.optional(),
  throughput: amount.optional(),
  backlog: amount.default(SERVICE_DEFAULTS.backlog),
  concurrency: positive().default(SERVICE_DEFAULTS.concurrency),
  min: count(0).default(SERVICE_DEFAULTS.min),
  max: count(1).default(SERVICE_DEFAULTS.max),
  stateMB: amount.optional(),
});

const edgeItems = z.tuple([name, name, amount.default(1)]);
const edge = picked<[string, string, number]>((input, refuse) => {
  if (Array.isArray(input) && (input.length === 2 || input.length === 3)) return edgeItems;
  return z.transform(() => refuse('is not an edge', 'Write ["from", "to"], or ["from", "to", share].'));
});

export const problemSchema = mapping({
  name: name.optional(),
  clouds: list(cloud),
  sources: listOf(source),
  services: listOf(service),
  edges: listOf(edge),
  policy: oneOf(SITE_POLICIES).default(MODEL_DEFAULTS.policy),
  budget: amount.optional(),
  drainSeconds: positive().default(MODEL_DEFAULTS.drainSeconds),
  wholeUnits: flag.default(MODEL_DEFAULTS.wholeUnits),
  noisy: flag.default(MODEL_DEFAULTS.noisy),
  federated: flag.default(MODEL_DEFAULTS.federated),
});

export type WrittenProblem = z.output<typeof problemSchema>;
