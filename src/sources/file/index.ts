import type { ConnectorContext, FiniteSource } from '../../runtime/connectors.js';
import type { FileSourceSpec } from '../../workflow/spec.js';
import { readBlocks } from './read-blocks.js';

export function createFileSource(spec: FileSourceSpec, context: ConnectorContext): FiniteSource {
  return { kind: 'finite', read: (position) => readBlocks(spec, position, context.log) };
}
