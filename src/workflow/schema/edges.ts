import { isRecord } from '../field-reader.js';
import type { EdgeSpec } from '../spec.js';
import { choose, list, mapping, type Schema, scalar, text } from './values.js';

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
