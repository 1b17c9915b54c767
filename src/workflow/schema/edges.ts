import type { EdgeSpec } from '../spec.js';
import { list, type Schema, text } from './values.js';

export const edge: Schema<EdgeSpec> = text('the name of a source or service').transform((node) => ({ node }));
export const edges: Schema<EdgeSpec[]> = list(edge);
