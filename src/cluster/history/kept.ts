/**
 * What a cluster writes so that its journal can be replayed. The topics `history` and `history-state` have the journal's
 * retention, and get what the compacted topics forget: plans, code and tables as they are pruned, and now and then all
 * state. Rows in the progress topic say where those begin.
 */

import type { KafkaMessage } from '../../kafka/session.js';
import type { Outgoing } from '../../kafka/writers.js';
import { KEPT_CHECKPOINTS, type KeptCheckpoint, type NextPlan, type Skip } from '../../runtime/index.js';
import { bundlesOf, type Plan } from '../../workflow/plan.js';
import { sealPlan } from '../../workflow/sealed-plan.js';
import { keyedTables } from '../../workflow/topology.js';
import type { NodeContext } from '../context.js';
import { jsonValue, PIECE_BYTES, type SequencerSummary, stamped, unstamped } from '../formats.js';
import { rowsOfDocument } from '../io/tables.js';

const SHORTEST_STEP_MS = 1000;
const CHECKPOINT = 'history/checkpoint/';
const PLAN = 'history/plan/';
const BACKFILL = 'history/backfill/';

export interface ClusterCheckpoint extends KeptCheckpoint {
  /** What the sequencer knew there. */
  summary: Pick<SequencerSummary, 'revision' | 'seq' | 'offset' | 'skip' | 'requests' | 'repeats' | 'sources' | 'wall'>;
  /** Its state is in `history-state`, somewhere after this offset. */
  offset: number;
}

export interface RetiredPlan extends NextPlan {
  skips: Skip[];
}

export const planKey = (revision: number): string => PLAN + revision;
export const backfillKey = (table: number): string => BACKFILL + table;
export const keepsHistory = ({ spec }: Plan): boolean => spec.storage.history !== 0;

/** Those that the retention has left, oldest first. */
export function keptCheckpoints({ progress, spec, clock }: NodeContext): ClusterCheckpoint[] {
  const all = progress.table.list<ClusterCheckpoint>(CHECKPOINT).map(({ value }) => value);
  return all.filter(({ at }) => clock.now() - at < spec.retention).sort((a, b) => a.at - b.at);
}

export function isCheckpointDue(context: NodeContext, plan: Plan, lastAt: number): boolean {
  const newest = Math.max(lastAt, keptCheckpoints(context).at(-1)?.at ?? 0);
  const stepMs = Math.max(SHORTEST_STEP_MS, context.spec.retention / KEPT_CHECKPOINTS);
  return keepsHistory(plan) && context.clock.now() - newest >= stepMs;
}

/** For the transaction that stores this summary. It also deletes the rows that have expired. */
export async function checkpointRows(context: NodeContext, plan: Plan, known: SequencerSummary): Promise<Outgoing[]> {
  const { progress, follower, topics, clock } = context;
  const { revision, offset, skip, requests, repeats, sources, wall } = known;
  const [seq, at] = [known.seq - 1, clock.now()];
  const checkpoint: ClusterCheckpoint = {
    seq,
    at,
    completeAt: at,
    clock: known.clock,
    tables: seq === 0 ? {} : Object.fromEntries(keyedTables(plan).map((table) => [table, seq])),
    summary: { revision, seq: known.seq, offset, skip, requests, repeats, sources, wall },
    offset: seq === 0 ? 0 : (await follower.range(topics.historyState, 0)).high,
  };
  const [oldest = checkpoint] = keptCheckpoints(context);
  const { table } = progress;
  const isSpent = ({ at }: { at: number }): boolean => at < oldest.at - context.spec.retention;
  const expired = [
    ...table.list<ClusterCheckpoint>(CHECKPOINT).flatMap(({ key, value }) => (value.at < oldest.at ? key : [])),
    ...table.keys(PLAN).filter((key) => Number(key.slice(PLAN.length)) <= oldest.summary.revision),
    ...table.list<{ at: number }>(BACKFILL).flatMap(({ key, value }) => (isSpent(value) ? key : [])),
  ];
  return [...expired.map((key) => table.message(key, undefined)), table.message(CHECKPOINT + seq, checkpoint)];
}

/** Call it before the document is deleted from its own topic. */
export async function retire({ writer, topics }: NodeContext, name: string, document: unknown): Promise<void> {
  for (const [key, value] of rowsOfDocument(name, document))
    await writer.send({ topic: topics.history, partition: 0, key, value: jsonValue(value) });
}

export async function retirePlans(context: NodeContext, plans: NextPlan[]): Promise<void> {
  const { control } = context;
  for (const hash of new Set(plans.flatMap(({ plan }) => bundlesOf(plan))))
    await retire(context, `code.${hash}`, control.bundle(hash));
  for (const next of plans) {
    const retired: RetiredPlan = { ...sealPlan(next, control.secrets.key), skips: control.skipsFor(next.plan) };
    await retire(context, `plan.${next.plan.revision}`, retired);
  }
}

/** What the first byte of a piece says. */
const Piece = { more: 0, endsRows: 1, endsSender: 2 };

/** One sender's rows of a table in the checkpoint at `seq`, or with none in its backfill. */
export function* stateMessages(
  topic: string,
  { table, seq, sender }: { table: number; seq?: number; sender: number },
  rows: Uint8Array,
  isLast = true,
): Generator<Outgoing> {
  for (let at = 0; at === 0 || at < rows.length; at += PIECE_BYTES) {
    const flag = at + PIECE_BYTES < rows.length ? Piece.more : isLast ? Piece.endsSender : Piece.endsRows;
    const value = stamped(Buffer.of(flag), rows.subarray(at, at + PIECE_BYTES));
    yield { topic, partition: 0, key: `${table}@${seq ?? ''}/${sender}`, value };
  }
}

/** Puts those messages together again. */
export class StateReader {
  readonly rows: Uint8Array[] = [];
  private readonly open = new Map<string, Buffer[]>();
  private readonly ended = new Set<string>();

  constructor(
    private readonly state: { table: number; seq?: number },
    private readonly senders: number,
  ) {}

  get isWhole(): boolean {
    return this.ended.size === this.senders;
  }

  take(message: KafkaMessage): void {
    const key = String(message.key);
    if (!key.startsWith(`${this.state.table}@${this.state.seq ?? ''}/`)) return;
    const bytes = unstamped(message);
    const pieces = [...(this.open.get(key) ?? []), bytes.subarray(1)];
    this.open.set(key, bytes[0] === Piece.more ? pieces : []);
    if (bytes[0] !== Piece.more) this.rows.push(Buffer.concat(pieces));
    if (bytes[0] === Piece.endsSender) this.ended.add(key);
  }
}
