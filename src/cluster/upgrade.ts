/**
 * Format 1 kept secrets in the clear, in the topic `control`. Compaction gives no promise of when it drops a record, so
 * the rows move to another topic, sealed, and the old one is deleted. Each step may be repeated, by any node.
 */

import { redactEntry } from '../base/redaction.js';
import { Transactor } from '../kafka/writers.js';
import type { HistoryEntry } from '../runtime/public/changes.js';
import { openPlan, type PlanWithFile, sealPlan } from '../workflow/sealed-plan.js';
import type { NodeContext } from './context.js';
import { jsonValue } from './formats.js';
import { Table } from './table.js';

const STEP = 'upgrade';

export async function leaveFormat1(context: NodeContext): Promise<void> {
  const { topics, writer, control } = context;
  const { table } = control;
  if (table.keys('plan/').length === 0) {
    if (await topics.exists(topics.formerControl)) await copyRows(context);
    // Another node may have moved them meanwhile.
    await table.catchUp();
  }
  if (table.get(STEP) !== 'copied') return;
  await topics.replaceFormerControl();
  // A node of that release would otherwise found the cluster anew. It stops at this value's format.
  await writer.send({ topic: topics.formerControl, partition: 0, key: 'plan/moved', value: jsonValue(topics.control) });
  await table.put(STEP, 'done');
}

async function copyRows(context: NodeContext): Promise<void> {
  const { spec, topics, follower, writer, control, changed } = context;
  const { table } = control;
  const copied = (): boolean => table.get(STEP) !== undefined;
  const former = new Table(topics.formerControl, follower, writer, changed, () => {});
  const transactor = new Transactor(spec, topics.name(STEP), copied);
  try {
    await former.catchUp(copied);
    await transactor.fence();
    await table.catchUp();
    if (copied()) return;
    // All plans first, as they show what to hide in the history.
    for (const { value } of former.list<PlanWithFile>('plan/')) openPlan(value, () => undefined);
    const rows = former.list('').map(({ key: row, value }) => {
      if (row.startsWith('plan/')) return table.message(row, sealPlan(value as PlanWithFile, control.secrets.key));
      return table.message(row, row.startsWith('history/') ? redactEntry(value as HistoryEntry) : value);
    });
    await transactor.commit([...rows, table.message(STEP, 'copied')]);
  } finally {
    former.close();
    await transactor.close();
  }
}
