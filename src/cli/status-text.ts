/** A workflow's status for people: live for `status`, and as totals at the end of a run. */

import { sizeText } from '../base/quantities.js';
import type { NodeCounts, WorkflowStatus } from '../runtime/public/handles.js';
import { printable } from '../telemetry/printable.js';
import { causeLines, letterAdvice, verdictLines } from './cause-text.js';
import { counted, grouped, table } from './output.js';
import { schedulingLines } from './scheduling-text.js';

type Node = NodeCounts & { name: string; pending: number; problem?: string };

function nodesOf({ sources, services, sinks }: WorkflowStatus): [kind: string, node: Node][] {
  return [
    ...sources.map((node): [string, Node] => [`${node.type} source`, node]),
    ...services.map((node): [string, Node] => [`service v${node.version}`, node]),
    ...sinks.map((node): [string, Node] => [`${node.type} sink`, node]),
  ];
}

export function statusLines(workflow: WorkflowStatus): string[] {
  const { name, state, ready, revision, workers, backlog, deadLetters, services } = workflow;
  const facts = [
    state === 'running' && !ready ? 'waiting for its sources' : state,
    `revision ${revision}`,
    counted(workers, 'worker'),
    `${counted(backlog, 'message')} waiting`,
    ...timingFacts(workflow),
    counted(deadLetters, 'dead letter'),
  ];
  const rows = nodesOf(workflow).map(([kind, node]) => {
    const service = services.find((candidate) => candidate === node);
    const pool = service ? [service.replicas, service.load * 100, service.keys] : ['', '', ''];
    return [node.name, kind, node.rate, node.in, node.out, node.pending, ...pool];
  });
  const header = ['NODE', 'KIND', 'RATE/S', 'IN', 'OUT', 'PENDING', 'REPLICAS', 'LOAD%', 'KEYS'];
  return [
    `${name}: ${facts.join(', ')}`,
    ...table(header, rows),
    ...clusterLines(workflow),
    ...schedulingLines(workflow),
    ...remarks(workflow),
    ...diskRemarks(workflow),
    ...causeLines(workflow),
  ];
}

function timingFacts({ lagMs, latencyMs }: WorkflowStatus): string[] {
  const time = (ms: number): string => (ms < 999.5 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`);
  return [
    ...(lagMs === undefined ? [] : [`lag ${time(lagMs)}`]),
    ...(latencyMs ? [`latency ${time(latencyMs.p50)} (p99 ${time(latencyMs.p99)})`] : []),
  ];
}

function clusterLines({ nodes, unheldTasks = [], gaps = [] }: WorkflowStatus): string[] {
  if (!nodes) return [];
  const rows = nodes.map(({ name, site, slots, workers, tasks, leads, leaving }) => [
    name,
    site,
    slots,
    workers,
    tasks.length,
    leaving ? 'leaving' : leads ? 'leads' : '',
  ]);
  return [
    '',
    ...table(['MACHINE', 'SITE', 'SLOTS', 'WORKERS', 'TASKS', ''], rows),
    ...nodes.flatMap(({ name, problems }) => problems.map((problem) => printable(`${name}: ${problem}`))),
    ...gaps.map((gap) => printable(`lost: ${gap}`)),
    ...(unheldTasks.length > 0 ? [printable(`waiting for a node to take ${unheldTasks.join(', ')}`)] : []),
  ];
}

/** `target` has the flags with which another command finds this workflow. Left out: its data is not kept. */
export function summaryLines(workflow: WorkflowStatus, target?: string[]): string[] {
  const rows = nodesOf(workflow).map(([kind, node]) => [node.name, kind, node.in, node.out, node.pending]);
  const retried = workflow.retriedLetters ? `, ${grouped(workflow.retriedLetters)} of them retried` : '';
  return [
    `${workflow.name}: totals since its first start, with ${counted(workflow.deadLetters, 'dead letter')}${retried}`,
    ...table(['NODE', 'KIND', 'IN', 'OUT', 'PENDING'], rows),
    ...remarks(workflow),
    ...diskRemarks(workflow),
    // Late records have their own warning.
    ...causeLines(workflow, 'late'),
    ...(target ? letterAdvice(workflow, target) : []),
    ...lateWarning(workflow),
    ...verdictLines(workflow),
  ];
}

/** Late records leave results that look whole and are not, so this stands apart. */
function lateWarning({ sources, services }: WorkflowStatus): string[] {
  const losses = services
    .filter(({ deadLetters }) => deadLetters.late > 0)
    .map(
      ({ name, deadLetters, in: taken }) =>
        `${counted(deadLetters.late, 'record')} of ${taken.toLocaleString('en-US')} in ${name}`,
    );
  if (losses.length === 0) return [];
  const advice = sources.some(({ type }) => type === 'file')
    ? [
        'A file is put in order of time unless its source states a "lateness" or reads a pipe. Remove or raise "lateness".',
        'Then run it again with a new --data-dir, as you also must if rows older than an earlier run were added.',
      ]
    : ['Raise "lateness" on the source, or "allowedLateness" on a window, to the longest delay that you expect.'];
  const warning = printable(`WARNING: the results leave out what came late: ${losses.join(', ')}.`);
  return ['', warning, ...advice.map((line) => `  ${line}`)];
}

/** A store is worth a line once it is half full or has dropped something. */
function diskRemarks({ storage }: WorkflowStatus): string[] {
  const stores = storage.stores
    .filter(({ bytes, budget, dropped }) => dropped > 0 || bytes >= budget / 2)
    .map(({ kind, sink, bytes, budget, dropped }) => {
      const loss = dropped > 0 ? `, ${counted(dropped, kind === 'journal' ? 'message' : 'record')} dropped` : '';
      return `${sink ? `outbox of ${sink}` : kind} holds ${sizeText(bytes)} of ${sizeText(budget)}${loss}`;
    });
  return [...stores, ...storage.problems].map((remark) => printable(`storage: ${remark}`));
}

function remarks(workflow: WorkflowStatus): string[] {
  return nodesOf(workflow).flatMap(([, { name, skipped, deadLetters, problem, warnings = [] }]) =>
    [
      ...Object.entries(skipped).map(([reason, count]) => `${counted(count, 'record')} skipped (${reason})`),
      ...Object.entries(deadLetters).map(([reason, count]) => `${counted(count, 'dead letter')} (${reason})`),
      ...(problem ? [problem] : []),
      ...warnings.map((warning) => `warning: ${warning}`),
    ].map((remark) => printable(`${name}: ${remark}`)),
  );
}
