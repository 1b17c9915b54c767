import type { ConnectorContext, FiniteSource } from '../../connector/connector.js';
import type { FileSourceSpec } from '../../workflow/spec.js';
import { OrderedReader } from './ordered-reader.js';

export function createFileSource(spec: FileSourceSpec, context: ConnectorContext): FiniteSource {
  return { kind: 'finite', read: (position, options) => new OrderedReader(spec, context, options).read(position) };
}
