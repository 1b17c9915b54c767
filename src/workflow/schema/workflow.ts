import type { z } from 'zod';
import { isRecord } from '../field-reader.js';
import type { WorkflowSpec } from '../spec.js';
import { broker } from './broker.js';
import { cluster } from './kafka.js';
import { scheduling } from './scheduling.js';
import { service } from './services.js';
import { sink } from './sinks.js';
import { source } from './sources.js';
import { storage } from './storage.js';
import { mapping, named, type Schema, scalar } from './values.js';

// The name becomes a folder and a part of URLs.
const name = scalar('a name of letters, digits, "-" and "_", at most 100 long', (value) =>
  /^[\p{L}\p{N}][\p{L}\p{M}\p{N}_-]{0,99}$/u.test(value) ? value.normalize() : undefined,
);

const nodes = (kind: string): string => `a map with a name for each ${kind}, and its keys below that name`;

/** Both names default to the file's. */
type Written = Omit<WorkflowSpec, 'name' | 'cluster'> & { name?: string; cluster?: z.output<typeof cluster> };

export const workflow: Schema<Written> = mapping(
  {
    name: name.optional(),
    broker: broker.prefault({}),
    storage: storage.prefault({}),
    scheduling: scheduling.optional(),
    cluster: cluster.optional(),
    sources: named(source, nodes('source')),
    services: named(service, nodes('service')).prefault({}),
    sinks: named(sink, nodes('sink')).prefault({}),
  },
  ({ sources }, refuse) => {
    if (isRecord(sources) && Object.keys(sources).length === 0) refuse('is empty', 'Add a source.', ['sources']);
  },
);
