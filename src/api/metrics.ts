/** The one list of metrics, read from the status, for /metrics and for OTLP. No label may come from a message. */

import type { NodeCounts, ServiceStatus, WorkflowStatus } from '../runtime/public/handles.js';
import type { Buckets, Labels, Metric } from '../telemetry/metrics.js';
import { LATENCY_BOUNDS_MS } from '../telemetry/timing.js';

type Sample = [labels: Labels, value: number | boolean | undefined];
type Samples = (workflow: WorkflowStatus) => Sample[];
type Node = NodeCounts & { name: string; pending: number };

function nodesOf({ sources, services, sinks }: WorkflowStatus): [Labels, Node][] {
  return Object.entries({ source: sources, service: services, sink: sinks }).flatMap(([kind, nodes]) =>
    nodes.map((node): [Labels, Node] => [{ node: node.name, kind }, node]),
  );
}

function perNode(field: 'in' | 'out' | 'pending'): Samples {
  return (workflow) => nodesOf(workflow).map(([labels, node]) => [labels, node[field]]);
}

function perReason(field: 'skipped' | 'deadLetters'): Samples {
  return (workflow) =>
    nodesOf(workflow).flatMap(([labels, node]) =>
      Object.entries(node[field]).map(([reason, count]): Sample => [{ ...labels, reason }, count]),
    );
}

function perService(field: keyof ServiceStatus & ('replicas' | 'keys' | 'load')): Samples {
  return ({ services }) => services.map((service) => [{ node: service.name }, service[field]]);
}

function perStore(field: 'bytes' | 'budget' | 'dropped'): Samples {
  return ({ storage }) =>
    storage.stores.map((store) => [{ store: store.kind, ...(store.sink && { node: store.sink }) }, store[field]]);
}

function one(value: (workflow: WorkflowStatus) => Sample[1]): Samples {
  return (workflow) => [[{}, value(workflow)]];
}

const OF_WORKFLOW: [name: string, help: string, samples: Samples][] = [
  ['workflow_ready', 'Whether every source is subscribed.', one((it) => it.ready)],
  ['workflow_revision', 'The revision of the running plan.', one((it) => it.revision)],
  ['workflow_workers', 'Worker threads in use.', one((it) => it.workers)],
  ['workflow_backlog', 'Journalled messages that have not passed the whole graph.', one((it) => it.backlog)],
  [
    'workflow_running',
    'Whether it is running, not recovering, stopping or failed.',
    one(({ state }) => state === 'running'),
  ],
  [
    'workflow_lag_seconds',
    'How long the oldest message of the backlog has waited.',
    one(({ lagMs }) => lagMs && lagMs / 1000),
  ],
  ['workflow_dead_letters', 'Dead letters that are kept.', one((it) => it.deadLetters)],
  ['objective_met', 'Whether the objective is met now.', one(({ scheduling }) => scheduling.objective?.met)],
  [
    'objective_missed_seconds_total',
    'Time for which the objective was missed.',
    one(({ scheduling }) => scheduling.objective?.secondsMissed),
  ],
  ['scheduler_failing', 'Whether the scheduler is failing.', one(({ scheduling }) => scheduling.problem !== undefined)],
  ['cluster_nodes', 'Nodes in the cluster.', one(({ nodes }) => nodes?.length)],
  ['cluster_unheld_tasks', 'Tasks that no node has.', one(({ unheldTasks }) => unheldTasks?.length)],
  [
    'cluster_node_tasks',
    'Tasks that a node of the cluster has.',
    ({ nodes = [] }) => nodes.map(({ name, site, tasks }) => [{ cluster_node: name, site }, tasks.length]),
  ],
  [
    'sink_failing',
    'Whether a sink cannot deliver.',
    ({ sinks }) => sinks.map(({ name, problem }) => [{ node: name }, problem !== undefined]),
  ],
  ['records_in_total', 'Records that a node has taken.', perNode('in')],
  ['records_out_total', 'Records that a node has emitted or delivered.', perNode('out')],
  ['records_pending', 'Records that wait for a node.', perNode('pending')],
  ['records_skipped_total', 'Records skipped, by reason.', perReason('skipped')],
  ['dead_letters_total', 'Records kept as dead letters, by reason.', perReason('deadLetters')],
  ['storage_bytes', 'The size of a store on disk.', perStore('bytes')],
  ['storage_budget_bytes', 'The budget of a store.', perStore('budget')],
  ['storage_dropped_total', 'Records dropped to keep within a budget.', perStore('dropped')],
  [
    'storage_blocked',
    'Whether sources or processing wait for space.',
    one(({ storage }) => storage.problems.length > 0),
  ],
  ['service_replicas', 'The size of a pool.', perService('replicas')],
  ['service_keys', 'Keys that hold state.', perService('keys')],
  ['service_load', 'The share of replica time in use, from 0 to 1.', perService('load')],
  [
    'service_info',
    'The running version of a service.',
    ({ services }) => services.map(({ name, version }) => [{ node: name, version }, 1]),
  ],
  [
    'source_connected',
    'Whether a source is connected.',
    ({ sources }) => sources.map(({ name, connected }) => [{ node: name }, connected]),
  ],
];

const OF_PROCESS: [name: string, help: string, value: () => number][] = [
  ['cpu_seconds_total', 'CPU time of all threads.', () => (process.cpuUsage().user + process.cpuUsage().system) / 1e6],
  ['resident_memory_bytes', 'Resident memory of all threads.', () => process.memoryUsage.rss()],
  ['start_time_seconds', 'When the process started, in Unix time.', () => Math.round(performance.timeOrigin / 1000)],
  [
    'main_thread_busy_seconds_total',
    'Time for which the thread that does I/O was busy.',
    () => performance.eventLoopUtilization().active / 1000,
  ],
];

export function metricsOf(workflows: WorkflowStatus[]): Metric[] {
  const plain = (name: string, help: string, samples: Sample[]): Metric => ({
    name: `contraflow_${name}`,
    help,
    type: name.endsWith('_total') ? 'counter' : 'gauge',
    points: samples.flatMap(([labels, value]): [Labels, number][] =>
      value === undefined ? [] : [[labels, Number(value)]],
    ),
  });
  const ofAll = (samples: Samples): Sample[] =>
    workflows.flatMap((it) => samples(it).map(([labels, value]): Sample => [{ workflow: it.name, ...labels }, value]));
  const bounds = LATENCY_BOUNDS_MS.map((ms) => ms / 1000);
  const latency: Metric = {
    name: 'contraflow_latency_seconds',
    help: 'From the arrival of a message to its passing the whole graph.',
    type: 'histogram',
    points: workflows.flatMap(({ name, latencyHistogram: it }): [Labels, Buckets][] =>
      it ? [[{ workflow: name }, { bounds, counts: it.counts, sum: it.sumMs / 1000 }]] : [],
    ),
  };
  return [
    ...OF_WORKFLOW.map(([name, help, samples]) => plain(name, help, ofAll(samples))),
    latency,
    ...OF_PROCESS.map(([name, help, value]) => plain(`process_${name}`, help, [[{}, value()]])),
  ].filter(({ points }) => points.length > 0);
}
