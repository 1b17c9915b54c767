/** Joins the runtime to the real connectors and scheduler. `worker.ts` does the same for worker threads. */

import { usableCores } from '../base/machine.js';
import type { NodeOptions } from '../cluster/start-node.js';
import type { Connectors } from '../connector/connector.js';
import { checkKafkaConnectors } from '../kafka/check.js';
import { createRuntime } from '../runtime/local/runtime.js';
import type { Runtime, RuntimeOptions } from '../runtime/public/handles.js';
import { CapacityPool } from '../scaler/capacity-pool.js';
import { LiveScaler } from '../scaler/live/live-scaler.js';
import { checkScheduler } from '../scaler/open-scheduler.js';
import { createFileSink } from '../sinks/file.js';
import { HttpSink } from '../sinks/http/sink.js';
import { KafkaSink } from '../sinks/kafka.js';
import { createMqttSink } from '../sinks/mqtt/remote.js';
import { rerouting } from '../sinks/reroute.js';
import { createStdoutSink } from '../sinks/stdout.js';
import { createFileSource } from '../sources/file/index.js';
import { KafkaSource } from '../sources/kafka/reader.js';
import { createMqttSource, holdEmbeddedBrokers } from '../sources/mqtt/source.js';

export { ContraflowError, type ErrorCode, type Place, type Problem } from '../base/errors.js';
export { loadWorkflow } from '../runtime/load/load-workflow.js';
export type * from '../runtime/public/handles.js';
export { backupStopped, type Restored, type RestoreOptions, restoreBackup } from '../storage/backup.js';
export type { BackupInfo } from '../storage/backup-archive.js';
export type * from '../workflow/spec.js';
export { type CheckedWorkflow, checkWorkflow } from './check-workflow.js';
export type { NodeOptions };

const connectors: Connectors = {
  check: checkKafkaConnectors,
  source(spec, context) {
    if (spec.type === 'kafka') return new KafkaSource(spec, context);
    return spec.type === 'file' ? createFileSource(spec, context) : createMqttSource(spec, context);
  },
  sink(spec, context) {
    switch (spec.type) {
      case 'mqtt':
        return rerouting(spec, createMqttSink(spec, context));
      case 'http':
        return new HttpSink(spec);
      case 'file':
        return createFileSink(spec, context);
      case 'kafka':
        return rerouting(spec, new KafkaSink(spec, context));
      case 'stdout':
        return createStdoutSink(spec, context);
    }
  },
};

/** Runs one node of a workflow's cluster. Resolves once it has joined. */
export async function startNode(options: NodeOptions): Promise<Runtime> {
  const { createNode } = await import('../cluster/start-node.js');
  return createNode(options, connectors);
}

/** Resolves once every workflow's workers are up and its sources are started. */
export function startRuntime(options: RuntimeOptions): Promise<Runtime> {
  const pool = new CapacityPool(options.workers ?? usableCores());
  return createRuntime(options, {
    connectors,
    createScaler: (notify) => new LiveScaler(pool.join(), notify),
    checkScheduler,
    holdBrokers: holdEmbeddedBrokers,
  });
}
