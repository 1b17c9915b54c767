/** Joins the runtime to the real connectors and scheduler. `worker.ts` does the same for worker threads. */

import { usableCores } from '../base/machine.js';
import type { NodeOptions } from '../cluster/start-node.js';
import { holdEmbeddedBrokers } from '../mqtt/broker/intake.js';
import { createRuntime } from '../runtime/local/runtime.js';
import type { Runtime, RuntimeOptions } from '../runtime/public/handles.js';
import { CapacityPool } from '../scaler/capacity-pool.js';
import { LiveScaler } from '../scaler/live/live-scaler.js';
import { checkScheduler } from '../scaler/open-scheduler.js';
import { connectors } from './connectors.js';

export { ContraflowError, type ErrorCode, type Place, type Problem } from '../base/errors.js';
export type { MqttConnectionSpec, MqttSinkSpec, MqttSourceSpec } from '../mqtt/settings.js';
export { loadWorkflow } from '../runtime/load/load-workflow.js';
export type * from '../runtime/public/handles.js';
export type { FileSinkSpec } from '../sinks/file.js';
export type { HttpSinkSettings as HttpSinkSpec } from '../sinks/http.js';
export type { InfluxdbSinkSpec } from '../sinks/influxdb.js';
export type { KafkaSinkSpec } from '../sinks/kafka.js';
export type { KafkaSourceSpec } from '../sources/kafka.js';
export { backupStopped, type Restored, type RestoreOptions, restoreBackup } from '../storage/backup.js';
export type { BackupInfo } from '../storage/backup-archive.js';
export type * from '../workflow/spec.js';
export { type CheckedWorkflow, checkWorkflow } from './check-workflow.js';
export type { NodeOptions };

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
