/** What Kafka's retention deletes before it is read is reported once, and the workflow goes on with its state. */
import type { Deleted } from '../kafka/follower.js';
import type { Outgoing } from '../kafka/writers.js';
import type { DeadLetter } from '../runtime/index.js';
import type { NodeContext } from './context.js';
import { letterMessage } from './outputs.js';

/** The reason of a gap's dead letter, and under which a source counts the messages that were in it. */
export const EXPIRED = 'expired';

const GAP = 'gap/';
const MOST_SHOWN = 3;

export interface Gap extends Deleted {
  /** The sink, or else the part of the cluster, that was to read it. */
  node: string;
  /** What was in it, in words. */
  held: string;
}

interface GapRow {
  /** Epoch milliseconds. */
  at: number;
  problem: string;
}

/** Logs the gap, and gives its dead letter and its row in the progress table. Store them with the position past it. */
export function reportGap({ topics, progress, log }: NodeContext, gap: Gap): Outgoing[] {
  const { topic, partition, first, last, node, held } = gap;
  const problem = `Kafka deleted offsets ${first} to ${last} of ${topic}, partition ${partition}, before they were read: ${held}`;
  const [id, at] = [`${topic}/${partition}/${first}`, Date.now()];
  log.error({ problem }, 'Data outlived cluster.retention and is lost; the workflow goes on with its state');
  const letter: DeadLetter = { id, node, reason: EXPIRED, error: problem, time: at, noRetry: 'Kafka has deleted it' };
  return [
    letterMessage(topics, JSON.stringify(letter)),
    progress.table.message(GAP + id, { at, problem } satisfies GapRow),
  ];
}

/** How many there have ever been, and the latest within one `retention`. */
export function gapsOf({ progress, spec }: NodeContext): { count: number; latest: string[] } {
  const rows = progress.table.list<GapRow>(GAP).map(({ value }) => value);
  const recent = rows.filter(({ at }) => Date.now() - at < spec.retention).slice(-MOST_SHOWN);
  return { count: rows.length, latest: recent.map(({ at, problem }) => `${new Date(at).toISOString()} ${problem}`) };
}
