/**
 * The one list of metrics, read from the status, for OTLP and in Prometheus's text format for /metrics. No label may
 * come from a message.
 */

import { performance } from 'node:perf_hooks';
import { printableLines } from '../base/redaction.js';
import type { BranchStatus, NodeCounts, WorkflowStatus } from '../runtime/public/handles.js';
import type { Buckets, Labels, Metric } from '../telemetry/sdk.js';
import { LATENCY_BOUNDS_MS } from '../telemetry/timing.js';

/** Undefined: the metric does not apply. */
type Value = number | boolean | undefined;
type Sample = [labels: Labels, value: Value];
/** Gives a value of the whole workflow, or several that labels tell apart. */
type Samples = (workflow: WorkflowStatus) => Value | Sample[];
type Node = NodeCounts & { name: string; pending: number };

function nodesOf({ sources, services, sinks }: WorkflowStatus): [Labels, Node][] {
  return Object.entries({ source: sources, service: services, sink: sinks }).flatMap(([kind, nodes]) =>
    nodes.map((node): [Labels, Node] => [{ node: node.name, kind }, node]),
  );
}

function perAnyNode(field: 'in' | 'out' | 'pending'): Samples {
  return (workflow) => nodesOf(workflow).map(([labels, node]) => [labels, node[field]]);
}

function perReason(field: 'skipped' | 'deadLetters'): Samples {
  return (workflow) =>
    nodesOf(workflow).flatMap(([labels, node]) =>
      Object.entries(node[field]).map(([reason, count]): Sample => [{ ...labels, reason }, count]),
    );
}

function perNode<Kind extends 'sources' | 'tables' | 'services' | 'sinks'>(
  kind: Kind,
  value: (node: Required<WorkflowStatus>[Kind][number]) => Value,
): Samples {
  return (workflow) => (workflow[kind] ?? []).map((node) => [{ node: node.name }, value(node)]);
}

function perBranch(value: (branch: BranchStatus) => Value): Samples {
  return ({ branches = [] }) => branches.map((branch) => [{ branch: branch.name }, value(branch)]);
}

function perStore(field: 'bytes' | 'budget' | 'dropped'): Samples {
  return ({ storage }) =>
    storage.stores.map((store) => {
      const node = store.sink ?? store.branch;
      return [{ store: store.kind, ...(node && { node }) }, store[field]];
    });
}

const OF_WORKFLOW: [name: string, help: string, samples: Samples][] = [
  ['workflow_ready', 'Whether every source is subscribed.', (it) => it.ready],
  ['workflow_revision', 'The revision of the running plan.', (it) => it.revision],
  ['workflow_workers', 'Worker threads in use.', (it) => it.workers],
  ['workflow_backlog', 'Messages that wait in the journal, and records that wait for a branch.', (it) => it.backlog],
  ['workflow_running', 'Whether it is running, not recovering, stopping or failed.', (it) => it.state === 'running'],
  [
    'workflow_lag_seconds',
    'How long the oldest record has waited, to be processed or delivered.',
    (it) => it.lagMs && it.lagMs / 1000,
  ],
  [
    'workflow_fault',
    'Set while something is wrong, with its kind.',
    ({ faults = [] }) => {
      const labels = faults.map(
        ({ kind, severity, node = '' }) => [`${kind} ${node}`, { fault: kind, severity, node }] as const,
      );
      return [...new Map(labels).values()].map((label) => [label, 1]);
    },
  ],
  ['workflow_dead_letters', 'Dead letters that are kept.', (it) => it.deadLetters],
  ['branch_backlog', 'Records that wait on disk for a branch.', perBranch((branch) => branch.backlog)],
  ['branch_lag_seconds', 'How long the oldest of those has waited.', perBranch((branch) => branch.lagMs / 1000)],
  [
    'branch_behind',
    'Set while a branch is behind, with the cause.',
    ({ branches = [] }) =>
      branches.flatMap(({ name, cause }): Sample[] => (cause ? [[{ branch: name, cause }, 1]] : [])),
  ],
  ['objective_met', 'Whether the objective is met now.', (it) => it.scheduling.objective?.met],
  [
    'objective_missed_seconds_total',
    'Time for which the objective was missed.',
    (it) => it.scheduling.objective?.secondsMissed,
  ],
  ['scheduler_failing', 'Whether the scheduler is failing.', (it) => it.scheduling.problem !== undefined],
  ['cluster_nodes', 'Nodes in the cluster.', (it) => it.nodes?.length],
  ['cluster_unheld_tasks', 'Tasks that no node has.', (it) => it.unheldTasks?.length],
  [
    'cluster_node_tasks',
    'Tasks that a node of the cluster has.',
    ({ nodes = [] }) => nodes.map(({ name, site, tasks }) => [{ cluster_node: name, site }, tasks.length]),
  ],
  ['sink_failing', 'Whether a sink cannot deliver.', perNode('sinks', (sink) => sink.problem !== undefined)],
  ['sink_lag_seconds', 'How long the oldest undelivered record has waited.', perNode('sinks', (it) => it.lagMs / 1000)],
  ['records_in_total', 'Records that a node has taken.', perAnyNode('in')],
  ['records_out_total', 'Records that a node has emitted or delivered.', perAnyNode('out')],
  ['records_pending', 'Records that wait for a node.', perAnyNode('pending')],
  ['records_skipped_total', 'Records skipped, by reason.', perReason('skipped')],
  ['dead_letters_total', 'Records kept as dead letters, by reason.', perReason('deadLetters')],
  ['storage_bytes', 'The size of a store on disk.', perStore('bytes')],
  ['storage_budget_bytes', 'The budget of a store.', perStore('budget')],
  ['storage_dropped_total', 'Records dropped to keep within a budget.', perStore('dropped')],
  ['storage_blocked', 'Whether sources or processing wait for space.', (it) => it.storage.problems.length > 0],
  ['service_replicas', 'The size of a pool.', perNode('services', (service) => service.replicas)],
  ['service_keys', 'Keys that hold state.', perNode('services', (service) => service.keys)],
  ['service_load', 'The share of replica time in use, from 0 to 1.', perNode('services', (service) => service.load)],
  [
    'service_info',
    'The running version of a service.',
    ({ services }) => services.map(({ name, version }) => [{ node: name, version }, 1]),
  ],
  ['table_rows', 'The rows of a table.', perNode('tables', (table) => table.rows)],
  [
    'table_age_seconds',
    "How long ago a table's rows were last known to be current.",
    perNode('tables', ({ ageMs }) => ageMs && ageMs / 1000),
  ],
  ['table_failing', 'Whether a table cannot be read.', perNode('tables', (table) => table.problem !== undefined)],
  ['source_connected', 'Whether a source is connected.', perNode('sources', (source) => source.connected)],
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
    workflows.flatMap((it): Sample[] => {
      const [found, own] = [samples(it), { workflow: it.name }];
      return Array.isArray(found) ? found.map(([labels, value]) => [{ ...own, ...labels }, value]) : [[own, found]];
    });
  const bounds = LATENCY_BOUNDS_MS.map((ms) => ms / 1000);
  const latency: Metric = {
    name: 'contraflow_latency_seconds',
    help: 'From the arrival of a message to its passing the trunk of the graph.',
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

export function prometheusText(metrics: Metric[]): string {
  const lines = metrics.flatMap(({ name, help, type, points }) => [
    `# HELP ${name} ${help}`,
    `# TYPE ${name} ${type}`,
    ...points.flatMap(([labels, value]) =>
      typeof value === 'number' ? line(name, labels, value) : histogramLines(name, labels, value),
    ),
  ]);
  return `${lines.join('\n')}\n`;
}

function histogramLines(name: string, labels: Labels, { bounds, counts, sum }: Buckets): string[] {
  let total = 0;
  const buckets = counts.map((count, at) => {
    total += count;
    return line(`${name}_bucket`, { ...labels, le: String(bounds[at] ?? '+Inf') }, total);
  });
  return [...buckets, line(`${name}_sum`, labels, sum), line(`${name}_count`, labels, total)];
}

function line(name: string, labels: Labels, value: number): string {
  const escaped = (text: string): string => printableLines(text).replace(/["\\]/g, '\\$&').replaceAll('\n', '\\n');
  const pairs = Object.entries(labels).map(([label, text]) => `${label}="${escaped(text)}"`);
  return `${name}${pairs.length > 0 ? `{${pairs.join(',')}}` : ''} ${value}`;
}
