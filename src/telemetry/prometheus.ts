/** A status snapshot in Prometheus's text format. */

import type { NodeCounts, RuntimeStatus, ServiceStatus, WorkflowStatus } from '../runtime/handles.js';
import { printableLines } from './printable.js';

type Labels = Record<string, string>;
type Sample = [labels: Labels, value: number | boolean];
type Samples = (workflow: WorkflowStatus) => Sample[];
type Node = NodeCounts & { name: string; pending: number };

function nodesOf({ sources, services, sinks }: WorkflowStatus): [Labels, Node][] {
  return Object.entries({ source: sources, service: services, sink: sinks }).flatMap(([kind, nodes]) =>
    nodes.map((node): [Labels, Node] => [{ node: node.name, kind }, node]),
  );
}

function perWorkflow(field: 'ready' | 'revision' | 'workers' | 'backlog'): Samples {
  return (workflow) => [[{}, workflow[field]]];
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

const METRICS: [name: string, help: string, samples: Samples][] = [
  ['workflow_ready', 'Whether every source is subscribed.', perWorkflow('ready')],
  ['workflow_revision', 'The revision of the running plan.', perWorkflow('revision')],
  ['workflow_workers', 'Worker threads in use.', perWorkflow('workers')],
  ['workflow_backlog', 'Journalled messages that have not passed the whole graph.', perWorkflow('backlog')],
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
    ({ storage }) => [[{}, storage.problems.length > 0]],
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

export function prometheusText({ workflows }: RuntimeStatus): string {
  const lines = METRICS.flatMap(([name, help, samples]) => [
    `# HELP contraflow_${name} ${help}`,
    `# TYPE contraflow_${name} ${name.endsWith('_total') ? 'counter' : 'gauge'}`,
    ...workflows.flatMap((workflow) =>
      samples(workflow).map(
        ([labels, value]) =>
          `contraflow_${name}{${labelText({ workflow: workflow.name, ...labels })}} ${Number(value)}`,
      ),
    ),
  ]);
  return `${lines.join('\n')}\n`;
}

function labelText(labels: Labels): string {
  return Object.entries(labels)
    .map(([name, value]) => `${name}="${printableLines(value).replace(/["\\]/g, '\\$&').replaceAll('\n', '\\n')}"`)
    .join(',');
}
