import type { EdgeSpec } from '../spec.js';
import { choose, isRecord, list, mapping, type Schema, text } from './values.js';

const output: Schema<EdgeSpec> = text('the name of a source or service', (written) =>
  written.includes('.') && !written.includes(',') && !/^[^.]+\.[^.]+$/.test(written)
    ? 'a side output is written SERVICE.OUTPUT, such as speeds.late'
    : undefined,
).transform((written) => {
  // A list that lacks its brackets stays whole, for the graph's check to explain.
  const [node, side] = written.includes(',') ? [written] : written.split('.');
  return side === undefined ? { node } : { node, output: side };
});

const renamed: Schema<EdgeSpec> = mapping({
  node: output,
  as: text('the name by which the service knows this input').optional(),
}).transform(({ node, as }) => (as === undefined ? node : { ...node, as }));

export const edge: Schema<EdgeSpec> = choose((input) => (isRecord(input) ? renamed : output));
export const edges: Schema<EdgeSpec[]> = list(edge);
