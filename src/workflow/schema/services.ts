/** The schema of a service, and of the `from` list that services and sinks share. */

import * as z from 'zod';
import { KEY_GROUPS } from '../../base/key-groups.js';
import { HIGHEST_MAX_KEYS } from '../../base/limits.js';
import { isRecord } from '../field-reader.js';
import type { EdgeSpec, ReplicaRange, ServiceSpec } from '../spec.js';
import { choose, integer, list, mapping, named, oneOf, type Schema, scalar, site, text } from './values.js';

const output: Schema<EdgeSpec> = text('the name of a source or service', (written) =>
  written.includes('.') && !written.includes(',') && !/^[^.]+\.[^.]+$/.test(written)
    ? 'a side output is written SERVICE.OUTPUT, such as speeds.late'
    : undefined,
).transform((written) => {
  // A list that lacks its brackets stays whole, for the graph's check to explain.
  const [node, side] = written.includes(',') ? [written] : written.split('.');
  return side === undefined ? { node } : { node, output: side };
});

const share: Schema<number> = scalar('a part of the whole, such as 0.3 or 30%', (written) => {
  const [, digits, sign] = /^\s*(\d*[.,]?\d+)\s*(%?)\s*$/.exec(written) ?? [];
  // Shifted as text, so that 29% and 0.29 are the same number.
  const part = Number(`${digits?.replace(',', '.')}e${sign ? -2 : 0}`);
  return part > 0 && part <= 1 ? part : undefined;
});

const detailed: Schema<EdgeSpec> = mapping({
  node: output,
  as: text('the name by which the service knows this input').optional(),
  share: share.optional(),
  by: text('the name of a field').optional(),
}).transform(({ node, ...settings }) => ({ ...node, ...settings }));

export const edge: Schema<EdgeSpec> = choose([output, detailed], (input) => (isRecord(input) ? detailed : output));
export const edges: Schema<EdgeSpec[]> = list(edge);

/** A replica owns at least one key group. */
export const MAX_REPLICAS = KEY_GROUPS;

const bound = integer(1, MAX_REPLICAS);
const range = mapping({ min: bound.default(1), max: bound.default(MAX_REPLICAS) }, ({ min, max }, refuse) => {
  if (Number(min) > Number(max)) refuse(`has a min (${min}) above its max (${max})`, 'Swap the two.');
});
const fixed = integer(1, MAX_REPLICAS, `a number from 1 to ${MAX_REPLICAS}, auto, or a range: { min: 1, max: 4 }`);

const replicas = choose<ReplicaRange | undefined>([fixed, oneOf(['auto']), range], (input) => {
  if (typeof input === 'string' && input.toLowerCase() === 'auto') return z.transform(() => undefined);
  return isRecord(input) ? range : fixed.transform((count) => ({ min: count, max: count }));
});

export const service: Schema<ServiceSpec> = mapping(
  {
    from: edges,
    module: text('the path of a TypeScript or JavaScript file').optional(),
    use: text('the name of a built-in service').optional(),
    params: named(z.unknown(), 'a map of names and values').default(() => ({})),
    replicas: replicas.optional(),
    site,
    // At least one for each key group.
    maxKeys: integer(MAX_REPLICAS, HIGHEST_MAX_KEYS).optional(),
  },
  (given, refuse) => {
    const hint = 'Give it either module: ./file.ts for your own code, or use: NAME for a built-in service.';
    if (given.module && given.use) refuse('has both "module" and "use"', hint);
    if (!given.module && !given.use) refuse('has neither "module" nor "use"', hint);
  },
).transform(({ replicas, ...rest }) => (replicas ? { ...rest, replicas } : rest));
