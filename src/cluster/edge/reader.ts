/** The rule: each zone's sources have one active reader, which acknowledges a message only once Kafka has it. */
import { Intake, type IntakeStatus } from '../../runtime/io/intake.js';
import type { IntakeSource } from '../../runtime/io/slots.js';
import type { Plan } from '../../workflow/plan.js';
import { sourcesOf } from '../../workflow/source-revisions.js';
import type { NodeContext } from '../context.js';
import type { Shift } from '../duty.js';
import type { ReaderSummary } from '../formats.js';
import { readerKey } from '../progress.js';
import { zoneOf } from '../stages.js';
import { takeOver } from '../take-over.js';
import { KafkaJournal } from './kafka-journal.js';
import { Positions } from './positions.js';
import { ReaderNotes } from './reader-notes.js';

const REVIEW_MS = 100;
const RESTART_MS = 5000;

export function sourcesIn(plan: Plan, zone: string): IntakeSource[] {
  return sourcesOf(plan).filter(({ spec }) => zoneOf(spec) === zone);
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
  // With a stale plan it would read a source that has moved away.
  await shift.unlessEnding(context.control.table.catchUp());
  const stored = (): ReaderSummary | undefined => progress.table.get(readerKey(zone));
  const { lastTick, arrived: before = {} } = stored() ?? {};
  const positions = new Positions(context, zone, shift);
  let sources: IntakeSource[] = [];
  const everRead = new Set<number>();
  const arrived = (id: number): number => (before[id] ?? 0) + intake.arrived(id);
  const journal = new KafkaJournal(topics.journal, {
    ticked: (tick) => positions.note(tick),
    failed: shift.fail,
    commit(messages, changed) {
      const counts = { ...before, ...Object.fromEntries([...everRead].map((id) => [id, arrived(id)])) };
      const summary: ReaderSummary = { lastTick: intake.lastTick, positions: positions.bySource, arrived: counts };
      return transactor.commit([
        ...messages,
        ...notes.messages(changed),
        progress.table.message(readerKey(zone), summary),
      ]);
    },
  });
  const notes: ReaderNotes = new ReaderNotes(context.notes(), journal);
  const unprocessed = (): number => {
    const everywhere = progress.arrived;
    const uncommitted = (id: number): number => arrived(id) - (stored()?.arrived[id] ?? 0);
    const decoded = (id: number): number => progress.sequencer?.totals[id]?.in ?? 0;
    return sources.reduce((sum, { id }) => sum + (everywhere[id] ?? 0) + uncommitted(id) - decoded(id), 0);
  };
  const intake: Intake = new Intake({
    journal,
    connectors,
    context: context.connectorContext,
    // Another site may have read on since, so positions come with the sources.
    lastTick: lastTick && { ...lastTick, sources: {} },
    unprocessed,
    now: () => context.clock.now(),
    notes: (name) => notes.of(name),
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
      const wanted = sourcesIn(plan, zone);
      for (const { id, name } of wanted) {
        if (!sources.some((held) => held.id === id)) await positions.takeUp(id, revision);
        if (!sources.some((held) => held.name === name)) await shift.unlessEnding(notes.takeUp(name));
        everRead.add(id);
      }
      for (const { id } of sources) delete statuses[id];
      sources = wanted.map((source) => ({ ...source, resume: positions.bySource[source.id] }));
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
