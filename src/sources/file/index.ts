import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { ConnectorContext, FiniteSource } from '../../connector/connector.js';
import type { FileSourceSpec } from '../../workflow/spec.js';
import { readFiles } from './reading.js';

export function createFileSource(spec: FileSourceSpec, context: ConnectorContext): FiniteSource {
  const { dataDir = tmpdir(), instanceId, log } = context;
  return {
    kind: 'finite',
    read(position, { note, signal } = {}) {
      const sinks = Object.values(context.currentSpec?.().sinks ?? {});
      const outputs = sinks.flatMap((sink) => (sink.type === 'file' ? sink.path : []));
      const spillPrefix = join(dataDir, `sort-${instanceId}`);
      return readFiles({ spec, position, note, outputs, spillPrefix }, log, signal);
    },
  };
}
