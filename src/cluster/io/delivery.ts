/** Delivers one sink's outbox topic, at least once, from whichever node has that role. */

import type { ConnectorContext } from '../../connector/define.js';
import { type PlannedSink, type Rejection, rejectionJson, SinkDelivery, sinksOf } from '../../runtime/index.js';
import { isView } from '../../workflow/connectors.js';
import type { Plan } from '../../workflow/plan.js';
import type { SinkSpec } from '../../workflow/spec.js';
import type { Attempt } from '../attempt.js';
import type { NodeContext } from '../context.js';
import { letterMessage } from '../outputs.js';
import { writesDirectly, zoneOf } from '../stages.js';
import { KafkaOutbox } from './outbox.js';
import { keyChecker } from './views.js';

const SAVE_MS = 500;
const DELIVER_MS = 3000;

/** A removed sink goes on until it has delivered what it was given. A removed view's topic is deleted. */
export function sinksIn({ progress }: NodeContext, plan: Plan, zone: string): PlannedSink[] {
  const waiting = (id: number): boolean => progress.cursor(id).delivered < (progress.totals[id]?.out ?? 0);
  return sinksOf(plan).filter(
    ({ id, name, spec }) =>
      zoneOf(spec) === zone && !writesDirectly(spec) && (plan.ids[name] === id || (waiting(id) && !isView(spec))),
  );
}

/** It keeps `problems` up to date for its sink. */
export async function runDelivery(
  context: NodeContext,
  { id, name }: PlannedSink,
  problems: Record<number, string>,
  attempt: Attempt,
): Promise<void> {
  const { progress, writer, topics, connectors } = context;
  await attempt.unlessEnding(progress.table.catchUp());
  const spec = (): SinkSpec =>
    (sinksOf(context.runningPlan() as Plan).find((planned) => planned.id === id) as PlannedSink).spec;
  const keep = async (rejections: Rejection[]): Promise<void> => {
    await Promise.all(
      rejections.map((rejection) => writer.send(letterMessage(topics, rejectionJson(name, rejection)))),
    );
  };
  const outbox = new KafkaOutbox(context, { id, name }, attempt);
  const sinkContext = (): ConnectorContext => ({ ...context.connectorContext(name), writeView: keyChecker(spec()) });
  const sink = new SinkDelivery(spec(), connectors, sinkContext, { outbox, keep });
  const { delivery } = sink;
  let graceMs = 0;
  attempt.defer(() => {
    delete problems[id];
    return delivery.stop(graceMs);
  });
  while (!attempt.ending) {
    await attempt.until(() => attempt.ending, SAVE_MS);
    if (delivery.problem) problems[id] = delivery.problem;
    else delete problems[id];
    sink.follow(spec());
    // These are done at a later round if Kafka is away.
    await attempt.during(outbox.checkEmptied().catch(() => {}));
    await attempt.during(outbox.saveCursor().catch(() => {}));
  }
  graceMs = DELIVER_MS;
}
