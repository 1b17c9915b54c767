/** Reads one zone's sources into the journal topic. One node at a time does, and acknowledges only what Kafka has. */

import {
  Intake,
  type IntakeSource,
  type IntakeStatus,
  notePrefix,
  notesFrom,
  type SourceNotes,
} from '../../runtime/index.js';
import type { JournalEnd } from '../../storage/contracts.js';
import type { Tick } from '../../storage/entries.js';
import { type Plan, tablesOf } from '../../workflow/plan.js';
import { sourcesOf } from '../../workflow/source-revisions.js';
import { type Attempt, takeOver } from '../attempt.js';
import type { NodeContext } from '../context.js';
import type { ReaderSummary } from '../formats.js';
import { readerKey } from '../progress.js';
import { zoneOf } from '../stages.js';
import type { Table } from '../table.js';
import { KafkaJournal } from './journal.js';

const REVIEW_MS = 100;
const RESTART_MS = 5000;
/** How long the last reader has to let a source go, before it is fenced. */
const RELEASE_MS = 2000;

export function sourcesIn(plan: Plan, zone: string): IntakeSource[] {
  return sourcesOf(plan).filter(({ spec }) => zoneOf(spec) === zone);
}

/** It keeps `statuses` up to date for its sources. */
export async function runReader(
  context: NodeContext,
  zone: string,
  statuses: Record<number, IntakeStatus>,
  attempt: Attempt,
): Promise<void> {
  const { progress, topics, connectors } = context;
  const transactor = await takeOver(context, `reader.${zone}`, attempt);
  // With a stale plan it would read a source that has moved away.
  await attempt.unlessEnding(context.control.table.catchUp());
  const stored = (): ReaderSummary | undefined => progress.table.get(readerKey(zone));
  const { lastTick, arrived } = stored() ?? {};
  const positions = new Positions(context, zone, attempt);
  let sources: IntakeSource[] = [];
  const journal = new KafkaJournal(topics.journal, {
    ticked: (tick) => positions.note(tick),
    failed: attempt.fail,
    commit(messages, changed) {
      const summary: ReaderSummary = {
        lastTick: intake.lastTick,
        positions: positions.bySource,
        arrived: intake.arrivals,
      };
      const rows = [...changed].map(([key, value]) =>
        context.notes().message(key, value.length > 0 ? value.toString('base64') : undefined),
      );
      return transactor.commit([...messages, ...rows, progress.table.message(readerKey(zone), summary)]);
    },
  });
  const notes = new Map<string, SourceNotes>();
  const unprocessed = (): number => {
    const everywhere = progress.arrived;
    const uncommitted = (id: number): number => intake.arrived(id) - (stored()?.arrived[id] ?? 0);
    const decoded = (id: number): number => progress.sequencer?.totals[id]?.in ?? 0;
    return sources.reduce((sum, { id }) => sum + (everywhere[id] ?? 0) + uncommitted(id) - decoded(id), 0);
  };
  const intake: Intake = new Intake({
    journal,
    connectors,
    context: context.connectorContext,
    // Another site may have read on since, so positions come with the sources.
    lastTick: lastTick && { ...lastTick, sources: {} },
    arrived,
    unprocessed,
    now: () => context.clock.now(),
    notes: (name) => notes.get(name) as SourceNotes,
    onFailure: attempt.fail,
  });
  attempt.defer(() => {
    for (const { id } of sources) delete statuses[id];
    return intake.stop();
  });

  let [revision, retryAt] = [0, Infinity];
  while (!attempt.ending) {
    const plan = context.runningPlan();
    if (plan && (plan.revision !== revision || performance.now() > retryAt)) {
      [revision, retryAt] = [plan.revision, Infinity];
      const wanted = sourcesIn(plan, zone);
      for (const { id, name } of wanted) {
        if (!sources.some((held) => held.id === id)) await positions.takeUp(id, revision);
        if (!sources.some((held) => held.name === name))
          notes.set(name, await attempt.unlessEnding(notesOf(name, context.notes(), journal)));
      }
      for (const { id } of sources) delete statuses[id];
      sources = wanted.map((source) => ({ ...source, resume: positions.bySource[source.id] }));
      // One source that cannot start must not stop the others. Its problem shows in the status.
      await intake.setSources(sources).catch(() => {
        retryAt = performance.now() + RESTART_MS;
      });
    }
    for (const { id } of sources) statuses[id] = intake.status(id);
    if (plan?.spec.tables) intake.setTables(context.tables().store.newest(tablesOf(plan)));
    intake.progressed();
    await attempt.until(() => attempt.ending, REVIEW_MS);
  }
}

/** Notes are rows of a compacted topic. Read them once the source's last reader has let it go, or is fenced. */
async function notesOf(source: string, table: Table, journal: JournalEnd): Promise<SourceNotes> {
  await table.catchUp();
  const rows = table.list<string>(notePrefix(source));
  return notesFrom(new Map(rows.map(({ key, value }) => [key, Buffer.from(value, 'base64')])), journal)(source);
}

/** A source goes on from where its last reader got to, even if that was at another site. */
class Positions {
  readonly bySource: NonNullable<ReaderSummary['positions']>;
  /** The revision under which each source was taken up. */
  private readonly since = new Map<number, number>();

  constructor(
    private readonly context: NodeContext,
    private readonly zone: string,
    private readonly attempt: Attempt,
  ) {
    this.bySource = { ...context.progress.table.get<ReaderSummary>(readerKey(zone))?.positions };
  }

  async takeUp(source: number, revision: number): Promise<void> {
    const { context, attempt } = this;
    const { table } = context.progress;
    this.since.set(source, revision);
    const revisionOf = ({ positions }: ReaderSummary): number => positions?.[source]?.revision ?? 0;
    const [last] = table.list<ReaderSummary>(readerKey('')).sort((a, b) => revisionOf(b.value) - revisionOf(a.value));
    if (!last || revisionOf(last.value) === 0 || last.key === readerKey(this.zone)) return;
    const summary = (): Required<ReaderSummary> => table.get(last.key) as Required<ReaderSummary>;
    const released = (): boolean => summary().lastTick.sources[source] === undefined;
    await attempt.until(released, RELEASE_MS);
    if (!released()) await (await takeOver(context, `reader.${last.key.slice(readerKey('').length)}`, attempt)).close();
    this.bySource[source] = { ...summary().positions[source], revision };
  }

  note({ sources }: Tick): void {
    for (const [id, revision] of this.since) {
      if (sources[id]) this.bySource[id] = { ...sources[id], revision };
    }
  }
}
