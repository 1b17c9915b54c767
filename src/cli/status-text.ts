/** A workflow's status for people: live for `status`, and as totals at the end of a run. */

import { formatPlace } from '../base/errors.js';
import { counted, figure, sizeText, timeText } from '../base/quantities.js';
import { printable } from '../base/redaction.js';
import type { BarrenNode, Cause, NodeCounts, SchedulingStatus, WorkflowStatus } from '../runtime/public/handles.js';
import { DEFAULT_SCHEDULING } from '../workflow/scheduling.js';
import { grouped, table, toSecond } from './output.js';

type Node = NodeCounts & { name: string; pending: number; problem?: string };

function nodesOf({ sources, services, sinks }: WorkflowStatus): [kind: string, node: Node][] {
  return [
    ...sources.map((node): [string, Node] => [`${node.type} source`, node]),
    ...services.map((node): [string, Node] => [`service v${node.version}`, node]),
    ...sinks.map((node): [string, Node] => [`${node.type} sink`, node]),
  ];
}

export function statusLines(workflow: WorkflowStatus): string[] {
  const { name, state, ready, revision, workers, backlog, deadLetters, services, faults = [] } = workflow;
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
  const details = [
    ...table(header, rows),
    ...tableLines(workflow),
    ...branchLines(workflow),
    ...historyLines(workflow),
    ...clusterLines(workflow),
    ...schedulingLines(workflow),
    ...remarks(workflow),
    ...diskRemarks(workflow),
    ...causeLines(workflow),
  ];
  const faultLines = faults.map(({ severity, node = name, summary, cause }) => {
    const isToldBelow = details.some((line) => line.endsWith(cause));
    return `${severity}: ${node} ${summary}${isToldBelow ? '' : `: ${cause}`}`;
  });
  return [`${name}: ${facts.join(', ')}`, ...faultLines, ...details].map(printable);
}

function timingFacts({ lagMs, latencyMs }: WorkflowStatus): string[] {
  return [
    ...(lagMs === undefined ? [] : [`lag ${timeText(lagMs)}`]),
    ...(latencyMs ? [`latency ${timeText(latencyMs.p50)} (p99 ${timeText(latencyMs.p99)})`] : []),
  ];
}

function tableLines({ tables = [] }: WorkflowStatus): string[] {
  return tables.flatMap(({ name, rows, ageMs, problem, warnings = [] }) => {
    const state =
      ageMs === undefined
        ? 'not loaded yet, so processing waits'
        : `${counted(rows, 'row')}, read ${timeText(ageMs)} ago`;
    return [
      `table ${name}: ${state}${problem ? `: ${problem}` : ''}`,
      ...warnings.map((warning) => `${name}: warning: ${warning}`),
    ];
  });
}

function historyLines({ storage: { history }, backfills = [] }: WorkflowStatus): string[] {
  if (!history) return ['history: none is kept'];
  const { since, whole, bytes } = history;
  const reach = `${whole ? 'the first start, at ' : ''}${toSecond(since)} (${timeText(Math.max(0, Date.now() - since))} ago)`;
  return [
    `history: back to ${reach}${bytes ? `, in ${sizeText(bytes)}` : ''}`,
    ...backfills.map(
      ({ service, done, total }) =>
        `${service}: a new version is ${Math.floor((100 * done) / Math.max(1, total))}% through history`,
    ),
  ];
}

function branchLines({ branches = [], revision: latest }: WorkflowStatus): string[] {
  return branches.map(({ name, members, backlog, lagMs, revision, problem }) => {
    const branch = `branch ${name}${members.length > 1 ? ` (with ${members.slice(1).join(', ')})` : ''}`;
    if (!problem) return `${branch}: keeps up`;
    const at = revision < latest ? `, at revision ${revision}` : '';
    return `${branch}: ${timeText(lagMs)} behind, ${counted(backlog, 'record')} waiting${at}: ${problem}`;
  });
}

function clusterLines({ nodes, unheldTasks = [], gaps = [] }: WorkflowStatus): string[] {
  if (!nodes) return [];
  const rows = nodes.map(({ name, site, slots, workers, tasks, leads, leaving }) => {
    const role = leaving ? 'leaving' : leads ? 'leads' : '';
    return [name, site, slots, workers, tasks.length, role];
  });
  return [
    '',
    ...table(['MACHINE', 'SITE', 'SLOTS', 'WORKERS', 'TASKS', ''], rows),
    ...nodes.flatMap(({ name, problems }) => problems.map((problem) => `${name}: ${problem}`)),
    ...gaps.map((gap) => `lost: ${gap}`),
    ...(unheldTasks.length > 0 ? [`waiting for a node to take ${unheldTasks.join(', ')}`] : []),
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
    ...emptyRunLines(workflow),
  ].map(printable);
}

/** Late records leave results that look whole and are not, so this stands apart. */
function lateWarning({ sources, services }: WorkflowStatus): string[] {
  const losses = services
    .filter(({ deadLetters }) => deadLetters.late > 0)
    .map((it) => `${counted(it.deadLetters.late, 'record')} of ${grouped(it.in)} in ${it.name}`);
  if (losses.length === 0) return [];
  const advice = sources.some(({ finite }) => finite)
    ? [
        'A file is put in order of time unless its source states a "lateness" or reads a pipe. Remove or raise "lateness".',
        'Then run it again with a new --data-dir, as you also must if rows older than an earlier run were added.',
      ]
    : ['Raise "lateness" on the source, or "allowedLateness" on a window, to the longest delay that you expect.'];
  const warning = `WARNING: the results leave out what came late: ${losses.join(', ')}.`;
  return ['', warning, ...advice.map((line) => `  ${line}`)];
}

/** A store is worth a line once it is half full or has dropped something. */
function diskRemarks({ storage }: WorkflowStatus): string[] {
  const stores = storage.stores
    .filter(({ bytes, budget, dropped }) => dropped > 0 || bytes >= budget / 2)
    .map(({ kind, sink, branch, bytes, budget, dropped }) => {
      const loss = dropped > 0 ? `, ${counted(dropped, kind === 'journal' ? 'message' : 'record')} dropped` : '';
      return `${sink ? `${kind} of ${sink}` : branch ? `log of the branch ${branch}` : kind} holds ${sizeText(bytes)} of ${sizeText(budget)}${loss}`;
    });
  return [...stores, ...storage.problems].map((remark) => `storage: ${remark}`);
}

function remarks(workflow: WorkflowStatus): string[] {
  return nodesOf(workflow).flatMap(([, { name, skipped, deadLetters, problem, warnings = [] }]) =>
    [
      ...Object.entries(skipped).map(([reason, count]) => `${counted(count, 'record')} skipped (${reason})`),
      ...Object.entries(deadLetters).map(([reason, count]) => `${counted(count, 'dead letter')} (${reason})`),
      ...(problem ? [problem] : []),
      ...warnings.map((warning) => `warning: ${warning}`),
    ].map((remark) => `${name}: ${remark}`),
  );
}

/** A workflow with no `scheduling` block and no trouble has none. */
function schedulingLines({ scheduling, services }: WorkflowStatus): string[] {
  const { scheduler, problem, objective, centsPerSecond } = scheduling;
  const lines: string[] = [];
  if (problem) lines.push(`scheduler: ${scheduler} is failing, and the last good plan stays: ${problem}`);
  else if (scheduler !== DEFAULT_SCHEDULING.scheduler) lines.push(`scheduler: ${scheduler}`);
  if (objective) lines.push(objectiveLine(objective));
  if (centsPerSecond !== undefined) lines.push(`cost: ${Number(centsPerSecond.toPrecision(3))} cents a second`);
  for (const { name, sites, booting, hotKey, outsideLimit } of services) {
    const places = Object.entries(sites ?? {}).map(([site, count]) => `${count} at ${site}`);
    if (sites) lines.push(`${name}: replicas ${places.join(', ')}${booting ? ` (${booting} booting)` : ''}`);
    if (outsideLimit) {
      const serves = `what it calls serves about ${figure(outsideLimit.perSecond)} records/s`;
      const enough = counted(outsideLimit.replicas, 'replica');
      lines.push(`${name}: the limit is outside: ${serves}; more than ${enough} would not help`);
    }
    if (!hotKey) continue;
    const share = `${Math.round(hotKey.share * 100)}% of the records`;
    lines.push(`${name}: the hot key ${JSON.stringify(hotKey.key)} has ${share}; more replicas would not help`);
  }
  return lines;
}

function objectiveLine({ target, met, shareMet }: NonNullable<SchedulingStatus['objective']>): string {
  const aim = target.lag === undefined ? `${target.throughput} records a second` : `lag within ${target.lag / 1000} s`;
  return `objective: ${aim}, ${met ? 'met' : 'missed'} now, and met ${Math.floor(shareMet * 1000) / 10}% of the time`;
}

const SHOWN_OF_A_NODE = 5;

const BARREN: Record<BarrenNode['why'], (node: string) => string> = {
  failed: (node) => `no record got past ${node} without failing.`,
  skipped: (node) => `${node} skipped all that it read. Check its "profile", "topic" and "format".`,
  empty: (node) => `${node} found no record. Check that its file is not empty, and its "format".`,
};

function causeLines({ sources, services, sinks }: WorkflowStatus, leftOut?: string): string[] {
  const lines = [...sources, ...services, ...sinks].flatMap(({ name, causes = [] }) => {
    const shown = causes.filter(({ reason }) => reason !== leftOut);
    const rest = shown.splice(SHOWN_OF_A_NODE).reduce((sum, { count }) => sum + count, 0);
    return [
      ...shown.flatMap((cause) => oneCause(name, cause)),
      ...(rest > 0 ? [`  ${name}: at least ${counted(rest, 'record')} with other causes`] : []),
    ];
  });
  return lines.length > 0 ? ['', 'First causes of dead letters:', ...lines] : [];
}

function oneCause(node: string, { reason, error, place, count }: Cause): string[] {
  const where = place ? `, ${count > 1 ? 'the first ' : ''}at ${formatPlace(place)}` : '';
  return [`  ${node}: ${counted(count, 'record')} (${reason})${where}`, `    ${error}`];
}

/** `target` has the flags with which `dead-letters` finds this workflow. */
function letterAdvice({ deadLetters, retriedLetters = 0, verdict }: WorkflowStatus, target: string[]): string[] {
  if (deadLetters === retriedLetters) return [];
  const command = (...words: string[]): string => `\`${['contraflow dead-letters', ...words, ...target].join(' ')}\``;
  // In a fresh run, no record comes after its window has closed.
  const afresh = verdict ? 'run again with a new --data-dir, or ' : '';
  return [
    '',
    `${command()} lists the dead letters.`,
    `Once the cause is mended, ${afresh}hand them to the next run with ${command('retry --all')}.`,
  ];
}

/** Says why a run over files came to nothing. */
function emptyRunLines({ verdict }: WorkflowStatus): string[] {
  if (!verdict) return [];
  const { barren, nothingNew } = verdict;
  const failedSomewhere = barren.some(({ why }) => why === 'failed');
  const lines = [
    ...(nothingNew ? ['Nothing new was read. To process the same files again, give a new --data-dir.'] : []),
    ...barren.map(({ node, why }) => {
      const isError = why === 'failed' || (verdict.failed && !failedSomewhere);
      return `${isError ? 'error' : 'warning'}: ${BARREN[why](node)}`;
    }),
  ];
  return lines.length > 0 ? ['', ...lines] : [];
}
