/** Delivers one sink's outbox, at least once, from whichever node has the duty. */
import { isDeepStrictEqual } from 'node:util';
import type { Sink } from '../../connector/connector.js';
import { Delivery } from '../../runtime/io/delivery.js';
import { openSink, type PlannedSink, sinkSettings, sinksOf } from '../../runtime/io/outlets.js';
import { type Rejection, rejectionJson } from '../../runtime/io/rejections.js';
import type { Plan } from '../../workflow/plan.js';
import type { NodeContext } from '../context.js';
import type { Shift } from '../duty.js';
import { writesDirectly, zoneOf } from '../stages.js';
import { letterMessage } from '../tasks/letter-message.js';
import { KafkaOutbox } from './kafka-outbox.js';

const SAVE_MS = 500;
const DELIVER_MS = 3000;

/** A removed sink goes on until it has delivered what it was given. */
export function sinksIn({ progress }: NodeContext, plan: Plan, zone: string): PlannedSink[] {
  const waiting = (id: number): boolean => progress.cursor(id).delivered < (progress.totals[id]?.out ?? 0);
  return sinksOf(plan).filter(
    ({ id, name, spec }) => zoneOf(spec) === zone && !writesDirectly(spec) && (plan.ids[name] === id || waiting(id)),
  );
}

/** It keeps `problems` up to date for its sink. */
export async function runCourier(
  context: NodeContext,
  { id, name }: PlannedSink,
  problems: Record<number, string>,
  shift: Shift,
): Promise<void> {
  const { progress, writer, topics, connectors } = context;
  await shift.unlessEnding(progress.table.catchUp());
  const settings = (): ReturnType<typeof sinkSettings> => {
    const plan = context.runningPlan() as Plan;
    const { spec } = sinksOf(plan).find((sink) => sink.id === id) as PlannedSink;
    return sinkSettings(spec, plan.spec.broker);
  };
  let current = settings();
  const open = (): Sink => openSink(connectors, current.spec, context.connectorContext(name));
  const keep = async (rejections: Rejection[]): Promise<void> => {
    await Promise.all(
      rejections.map((rejection) => writer.send(letterMessage(topics, rejectionJson(name, rejection)))),
    );
  };
  const outbox = new KafkaOutbox(context, { id, name }, shift);
  const { log, workflow } = context.connectorContext(name);
  const delivery = new Delivery({ outbox, open, keep, log, name: { workflow, sink: name } });
  let graceMs = 0;
  shift.defer(() => {
    delete problems[id];
    return delivery.stop(graceMs);
  });
  while (!shift.ending) {
    await shift.until(() => shift.ending, SAVE_MS);
    if (delivery.problem) problems[id] = delivery.problem;
    else delete problems[id];
    if (!isDeepStrictEqual(current, settings())) {
      current = settings();
      delivery.replace(open);
    }
    // These are done at a later round if Kafka is away.
    await shift.during(outbox.checkEmptied().catch(() => {}));
    await shift.during(outbox.saveCursor().catch(() => {}));
  }
  graceMs = DELIVER_MS;
}
