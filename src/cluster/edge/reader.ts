/** The rule: each zone's sources have one active reader, which acknowledges a message only once Kafka has it. */
import { Intake, type IntakeStatus } from '../../runtime/io/intake.js';
import type { IntakeSource } from '../../runtime/io/slots.js';
import type { Plan } from '../../workflow/plan.js';
import type { NodeContext } from '../context.js';
import type { Shift } from '../duty.js';
import type { ReaderSummary } from '../formats.js';
import { readerKey } from '../progress.js';
import { zoneOf } from '../stages.js';
import { takeOver } from '../take-over.js';
import { KafkaJournal } from './kafka-journal.js';

const REVIEW_MS = 100;
const RESTART_MS = 5000;

export function sourcesIn({ spec, ids }: Plan, zone: string): IntakeSource[] {
  return Object.entries(spec.sources)
    .filter(([, source]) => zoneOf(source) === zone)
    .map(([name, source]) => ({ id: ids[name], name, spec: source }));
}

/** It keeps `statuses` up to date for its sources. */
export async function runReader(
  context: NodeContext,
  zone: string,
  statuses: Record<number, IntakeStatus>,
  shift: Shift,
): Promise<void> {
  const { progress, topics, connectors } = context;
  const transactor = await takeOver(context, `reader.${zone}`, shift);
  const stored = progress.table.get<ReaderSummary>(readerKey(zone)) ?? { arrived: {} };
  let sources: IntakeSource[] = [];
  const arrived = { ...stored.arrived };
  const count = (): ReaderSummary['arrived'] => {
    for (const { id } of sources) arrived[id] = (stored.arrived[id] ?? 0) + intake.arrived(id);
    return arrived;
  };
  const journal = new KafkaJournal(
    topics.journal,
    (messages) => {
      const summary: ReaderSummary = { lastTick: intake.lastTick, arrived: count() };
      return transactor.commit([...messages, progress.table.message(readerKey(zone), summary)]);
    },
    shift.fail,
  );
  const unprocessed = (): number =>
    sources.reduce((sum, { id }) => sum + count()[id] - (progress.sequencer?.totals[id]?.in ?? 0), 0);
  const intake: Intake = new Intake({
    journal,
    connectors,
    context: context.connectorContext,
    lastTick: stored.lastTick,
    unprocessed,
    onFailure: shift.fail,
  });
  shift.defer(() => {
    for (const { id } of sources) delete statuses[id];
    return intake.stop();
  });

  let [revision, retryAt] = [0, Infinity];
  while (!shift.ending) {
    const plan = context.runningPlan();
    if (plan && (plan.revision !== revision || performance.now() > retryAt)) {
      [revision, retryAt] = [plan.revision, Infinity];
      for (const { id } of sources) delete statuses[id];
      count();
      sources = sourcesIn(plan, zone);
      // One source that cannot start must not stop the others. Its problem shows in the status.
      await intake.setSources(sources).catch(() => {
        retryAt = performance.now() + RESTART_MS;
      });
    }
    for (const { id } of sources) statuses[id] = intake.status(id);
    intake.progressed();
    await shift.until(() => shift.ending, REVIEW_MS);
  }
}
