/** The whole cluster's status, from what its parts have committed and what its nodes report. */

import {
  DEAD_LETTERS,
  type IntakeStatus,
  type NodeStatus,
  type StatusBoard,
  type StatusSources,
  tableStatuses,
  type WorkflowStatus,
} from '../runtime/index.js';
import type { Plan } from '../workflow/plan.js';
import type { NodeContext } from './context.js';
import { gapsOf } from './gaps.js';
import { purgedLetters } from './io/letters.js';
import type { NodeReport } from './peers.js';
import { cursorKey, type SinkCursor } from './progress.js';
import { allStages, tasksOf, writesDirectly } from './stages.js';

const UNREAD: IntakeStatus = { connected: false, activity: 'offline', problem: 'no node reads it yet' };

export function clusterStatus(
  context: NodeContext,
  board: StatusBoard,
  plan: Plan,
  reports: NodeReport[],
  state: WorkflowStatus['state'],
  known: Pick<StatusSources, 'letters' | 'longCallOf'>,
): Omit<WorkflowStatus, 'scheduling'> {
  const { progress, spec } = context;
  const { totals, keys, arrived } = progress;
  const gaps = gapsOf(context);
  const held = reports.flatMap(({ tasks }) => tasks);
  const unheld = tasksOf(allStages(plan, spec.partitions)).filter((task) => !held.includes(task));
  const source = (id: number): IntakeStatus => reports.find(({ sources }) => id in sources)?.sources[id] ?? UNREAD;
  const subscribed = Object.keys(plan.spec.sources).every((name) => source(plan.ids[name]).connected);
  const direct = Object.entries(plan.spec.sinks).flatMap(([name, sink]) =>
    writesDirectly(sink) ? [plan.ids[name]] : [],
  );
  const outbox: StatusSources['outbox'] = (id) => {
    if (id === DEAD_LETTERS) {
      const rejected = progress.table.list<SinkCursor>(cursorKey('')).map(({ value }) => value.rejected ?? 0);
      const letters = [...Object.values(totals).flatMap((tally) => Object.values(tally.deadLetters)), ...rejected];
      return {
        appended: letters.reduce((sum, count) => sum + count, gaps.count),
        cursor: { delivered: purgedLetters(context).count },
      };
    }
    const appended = totals[id]?.out ?? 0;
    const cursor = direct.includes(id) ? { delivered: appended } : progress.cursor(id);
    return { appended: Math.max(appended, cursor.delivered), cursor };
  };
  const status = board.status(state === 'running' && unheld.length > 0 ? 'recovering' : state, {
    plan,
    progress: { totals, keys },
    workers: reports.reduce((sum, { workers }) => sum + workers, 0),
    placement: (id) => reports.flatMap(({ replicas }, node) => new Array<number>(replicas[id] ?? 0).fill(node)),
    intake: { ready: subscribed && state === 'running', status: source },
    sinks: { problem: (id) => reports.find(({ sinkProblems }) => id in sinkProblems)?.sinkProblems[id] },
    outbox,
    ...known,
    longTurns: reports.flatMap(({ longTurns = [] }) => longTurns),
    skips: context.control.skipsFor(plan),
    storage: { stores: [], problems: [] },
    arrived: (id) => Math.max(arrived[id] ?? 0, totals[id]?.in ?? 0),
  });
  const timing = reports.find((report) => report.timing)?.timing;
  return {
    ...status,
    ...timing,
    ...(status.backlog === 0 && { lagMs: 0 }),
    ...(plan.spec.tables && {
      tables: tableStatuses(
        plan,
        reports.flatMap(({ tables = [] }) => tables),
        Date.now(),
      ),
    }),
    nodes: reports.map(nodeStatus),
    unheldTasks: unheld,
    gaps: gaps.latest,
  };
}

function nodeStatus({ name, site, slots, price, workers, tasks, leads, leaving, problems }: NodeReport): NodeStatus {
  return { name, site, slots, price, workers, tasks, leads, leaving, problems };
}
