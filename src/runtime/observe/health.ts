/** What is wrong with a workflow now, read from its status. The command line, the metrics and the dashboard show it. */

import { counted, figure, timeText } from '../../base/quantities.js';
import type { Fault, ServiceStatus, WorkflowStatus } from '../public/handles.js';

/** From this lag on, a service that is at full load cannot keep up. */
const BEHIND_MS = 3000;
/** A lag that nothing explains may be that of a burst, or of a start. */
const FAR_BEHIND_MS = 10_000;
const SATURATED = 0.85;

/** Each kind is an error or a warning, and reads after the name of its node or its workflow. */
const KINDS: Record<Fault['kind'], [severity: Fault['severity'], summary: string]> = {
  failed: ['error', 'has failed'],
  'source-disconnected': ['error', 'is disconnected'],
  'service-stuck': ['error', 'is stuck'],
  'service-quarantined': ['error', 'is in quarantine'],
  'sink-failing': ['error', 'cannot deliver'],
  'storage-full': ['error', 'waits for disk space'],
  'tasks-unheld': ['error', 'waits for a machine'],
  'machine-failing': ['error', 'has a failing machine'],
  'table-failing': ['warning', 'cannot be read'],
  'source-impaired': ['warning', 'has a poor link'],
  'pool-at-maximum': ['warning', 'is at its maximum'],
  behind: ['warning', 'is behind'],
  'scheduler-failing': ['warning', 'has a failing scheduler'],
};

function fault(kind: Fault['kind'], cause: string, node?: string): Fault {
  const [severity, summary] = KINDS[kind];
  return { kind, severity, ...(node !== undefined && { node }), summary, cause };
}

/** Adds the faults, and the sinks' lag to the workflow's. `failure` is why the workflow has failed, if it has. */
export function withHealth(status: WorkflowStatus, failure?: string): WorkflowStatus {
  const found = failure === undefined ? faultsOf(status) : [fault('failed', failure)];
  const faults = ['error', 'warning'].flatMap((wanted) => found.filter(({ severity }) => severity === wanted));
  const sinkLagMs = Math.max(0, ...status.sinks.map(({ lagMs }) => lagMs));
  return {
    ...status,
    ...(failure !== undefined && { state: 'failed' }),
    ...(sinkLagMs > (status.lagMs ?? 0) && { lagMs: sinkLagMs }),
    ...(faults.length > 0 && { faults }),
  };
}

function faultsOf(status: WorkflowStatus): Fault[] {
  const { sources, tables = [], services, sinks, storage, scheduling, nodes = [], unheldTasks = [] } = status;
  const holdingUp = [
    ...services.flatMap(({ name, problem, quarantined, rate }) =>
      problem && !quarantined ? fault(rate > 0 ? 'behind' : 'service-stuck', problem, name) : [],
    ),
    ...storage.problems.map((problem) => fault('storage-full', problem)),
    ...(unheldTasks.length > 0 ? [fault('tasks-unheld', `no machine has ${unheldTasks.join(', ')}`)] : []),
    ...tables.flatMap(({ name, problem }) => (problem ? fault('table-failing', problem, name) : [])),
  ];
  // A file is read as fast as it is taken, so something is always at its limit.
  const isBatch = sources.every(({ finite }) => finite);
  return [
    ...sources.flatMap(({ name, connected, problem }) =>
      problem ? fault(connected ? 'source-impaired' : 'source-disconnected', problem, name) : [],
    ),
    ...holdingUp,
    ...services.flatMap(({ name, problem, quarantined }) =>
      problem && quarantined ? fault('service-quarantined', problem, name) : [],
    ),
    ...sinks.flatMap(({ name, problem }) => (problem ? fault('sink-failing', problem, name) : [])),
    ...nodes.flatMap(({ name, problems }) => problems.map((it) => fault('machine-failing', `${name}: ${it}`))),
    ...(isBatch ? [] : laggards(status, holdingUp.length > 0)),
    ...(scheduling.problem ? [fault('scheduler-failing', scheduling.problem)] : []),
  ];
}

/** What works, but too slowly. `isHeldUp`: another fault accounts for the workflow's lag. */
function laggards({ services, sinks, branches = [], lagMs = 0, backlog }: WorkflowStatus, isHeldUp: boolean): Fault[] {
  const pools = services.flatMap((service) => {
    const { name, load, pending, problem } = service;
    const waitedMs = branches.find(({ members }) => members.includes(name))?.lagMs ?? lagMs;
    if (problem || load < SATURATED || pending === 0 || waitedMs < BEHIND_MS) return [];
    const queue = queueText(pending, 'record', waitedMs);
    const limit = limitOf(service);
    if (limit) return fault('pool-at-maximum', `${limit}; ${queue}`, name);
    return waitedMs >= FAR_BEHIND_MS ? fault('behind', queue, name) : [];
  });
  const isUnexplained = lagMs >= FAR_BEHIND_MS && !isHeldUp && pools.length === 0;
  return [
    ...pools,
    ...sinks.flatMap(({ name, pending, lagMs, problem }) =>
      !problem && lagMs >= FAR_BEHIND_MS ? fault('behind', queueText(pending, 'record', lagMs), name) : [],
    ),
    ...(isUnexplained ? [fault('behind', queueText(backlog, 'message', lagMs))] : []),
  ];
}

function queueText(count: number, noun: string, lagMs: number): string {
  return `the oldest of ${counted(count, noun)} has waited ${timeText(lagMs)}`;
}

/** Why its pool will not grow. */
function limitOf({ replicas, replicaRange, usableReplicas, hotKey, outsideLimit }: ServiceStatus): string | undefined {
  const pool = counted(replicas, 'replica');
  if (replicaRange && replicas >= replicaRange.max) {
    return replicaRange.min === replicaRange.max ? `its pool is fixed at ${pool}` : `its pool may have at most ${pool}`;
  }
  if (outsideLimit) return `what it calls serves only about ${figure(outsideLimit.perSecond)} records/s`;
  if (hotKey) return `the key ${JSON.stringify(hotKey.key)} has ${Math.round(hotKey.share * 100)}% of its records`;
  return replicas >= (usableReplicas ?? Infinity) ? `its workers and keys allow no more than ${pool}` : undefined;
}
