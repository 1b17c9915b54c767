/**
 * How a backfill's state joins a cluster. The node that was asked writes it to the table's topic, and has the sequencer
 * hold still for the last rows. Only the next plan ends that hold. If the node gives up or is lost, that is a plan which
 * changes nothing, and since the first plan of a revision wins, the backfill's can then never begin at a later entry.
 */

import { ContraflowError } from '../../base/errors.js';
import { BROADCAST_GROUP } from '../../base/key-groups.js';
import { type Backfill, type NextPlan, Overtaken } from '../../runtime/index.js';
import { ByteWriter } from '../../storage/byte-writer.js';
import { readStateRows, writeStateRow } from '../../storage/state-rows.js';
import { keyedTables } from '../../workflow/topology.js';
import type { NodeContext } from '../context.js';
import { StateLog } from '../tasks/state-store.js';
import { backfillKey, stateMessages } from './kept.js';

const HANDOVER = 'handover/';
/** The longest that the graph waits for a backfill's last rows. */
const HOLD_MS = 15_000;
const SENT_AT_ONCE = 10_000;

/** A row of the control topic. */
interface Handover {
  /** The running revision. */
  revision: number;
  table: number;
  node: string;
  /** Since when it has asked for the hold, by the cluster's clock. */
  heldAt?: number;
}

type Publish = (next: NextPlan) => Promise<void>;

const handovers = ({ control }: NodeContext): Handover[] =>
  control.table.list<Handover>(HANDOVER).map(({ value }) => value);

export function isHeld(context: NodeContext, revision: number): boolean {
  return handovers(context).some((handover) => handover.revision === revision && handover.heldAt !== undefined);
}

/** Resolves once `next` is published, with the table's state as it is where that plan will begin. */
export async function handOver(
  context: NodeContext,
  { running, next, table }: { running: NextPlan; next: NextPlan; table: number },
  backfill: Backfill,
  publish: Publish,
): Promise<void> {
  const { control, progress, topics, follower, identity, clock, changed, lifecycle } = context;
  const handover: Handover = { revision: running.plan.revision, table, node: identity.name };
  const logs = Array.from({ length: context.spec.partitions }, (_, at) => new StateLog(topics.state(table), at));
  try {
    await control.table.put(HANDOVER + table, handover);
    await topics.createForPlan(next.plan);
    const { high: offset } = await follower.range(topics.historyState, 0);
    await progress.table.put(backfillKey(table), { at: clock.now(), offset });
    // The second time brings few rows, and leaves little for the pause.
    for (let round = 0; round < 2; round++) await write(context, table, logs, await backfill.rows(), false);
    await control.table.put(HANDOVER + table, { ...handover, heldAt: clock.now() });
    const isStill = (): boolean => progress.sequencer?.held === handover.revision;
    await changed.until(
      () => lifecycle.ending || isStill() || control.last?.plan.revision !== handover.revision,
      HOLD_MS,
    );
    if (!isStill()) throw new Overtaken();
    await write(context, table, logs, await backfill.rows((progress.sequencer?.seq ?? 0) - 1), true);
    await publish(next);
  } catch (error) {
    await giveUp(running, publish).catch(() => {});
    if (!(error instanceof Overtaken)) throw error;
    const message = 'another change came first, or the cluster could not hold still for the last records';
    throw new ContraflowError('CHANGE_REFUSED', { message, hint: 'Nothing was changed by this one. Try again.' });
  }
}

/** For the node that leads. `nodes` are those that it hears. */
export async function endLostHandovers(context: NodeContext, nodes: string[], publish: Publish): Promise<void> {
  const { last } = context.control;
  const isLost = ({ revision, node, heldAt = Infinity }: Handover): boolean =>
    revision === last?.plan.revision && (!nodes.includes(node) || context.clock.now() - heldAt > HOLD_MS);
  if (last && handovers(context).some(isLost)) await giveUp(last, publish);
}

/** Call it before plans are pruned. It deletes the state of those whose plan has lost. */
export async function forgetHandovers(context: NodeContext): Promise<void> {
  const { control, topics } = context;
  for (const { revision, table } of handovers(context)) {
    if (revision >= (control.last?.plan.revision ?? 0)) continue;
    if (!control.plans.some(({ plan }) => keyedTables(plan).includes(table))) await topics.delete(topics.state(table));
    await control.table.put(HANDOVER + table, undefined);
  }
}

function giveUp({ plan, file }: NextPlan, publish: Publish): Promise<void> {
  return publish({ plan: { ...plan, revision: plan.revision + 1, rollback: undefined }, file });
}

async function write(
  context: NodeContext,
  table: number,
  logs: StateLog[],
  rows: Uint8Array,
  isLast: boolean,
): Promise<void> {
  const shares = logs.map(() => new ByteWriter());
  for (const row of readStateRows(rows)) {
    for (const share of row.group === BROADCAST_GROUP ? shares : [shares[row.group % shares.length]])
      writeStateRow(share, row);
  }
  const messages = [
    ...logs.flatMap((log, at) => [...log.messages([shares[at].bytes()])]),
    ...stateMessages(context.topics.historyState, { table, sender: 0 }, rows, isLast),
  ];
  for (let at = 0; at < messages.length; at += SENT_AT_ONCE)
    await Promise.all(messages.slice(at, at + SENT_AT_ONCE).map((message) => context.writer.send(message)));
}
