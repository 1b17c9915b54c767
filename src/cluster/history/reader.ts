/** Reads a cluster's history for a replay, with a consumer of its own. */

import { ContraflowError } from '../../base/errors.js';
import { Follower } from '../../kafka/follower.js';
import type { KafkaMessage } from '../../kafka/session.js';
import {
  type Bundle,
  checkpointFor,
  cutEntries,
  type HistoryReader,
  type HistoryStatus,
  type JournalHistory,
  type PlacedPlan,
  type Skip,
  statusOf,
} from '../../runtime/index.js';
import { ByteWriter } from '../../storage/byte-writer.js';
import type { DocumentStore, EntryRange } from '../../storage/contracts.js';
import { EntryCursor, EntryKind, writeEntry } from '../../storage/entries.js';
import { TableStore } from '../../storage/table-store.js';
import type { Plan } from '../../workflow/plan.js';
import { openPlan } from '../../workflow/sealed-plan.js';
import { Attempt } from '../attempt.js';
import type { NodeContext } from '../context.js';
import { KafkaTables } from '../io/tables.js';
import { Table } from '../table.js';
import { KafkaLogReader, TickMerger } from '../tasks/journal-reader.js';
import {
  backfillKey,
  type ClusterCheckpoint,
  keptCheckpoints,
  planKey,
  type RetiredPlan,
  StateReader,
} from './kept.js';

/** How long it waits for the sequencer to pass what has arrived, and for Kafka to give what it must have. */
const ARRIVED_MS = 5000;
const READ_MS = 60_000;

export class KafkaHistory implements JournalHistory {
  constructor(private readonly context: NodeContext) {}

  get status(): HistoryStatus | undefined {
    return statusOf(keptCheckpoints(this.context));
  }

  async open(since: number): Promise<HistoryReader> {
    const { context } = this;
    const hint = 'A cluster keeps it for cluster.retention, unless storage.history is 0.';
    const checkpoint = checkpointFor(keptCheckpoints(context), since, hint);
    const follower = await Follower.open(context.spec, context.topics.name('history'));
    return new KafkaHistoryReader({ ...context, follower }, checkpoint);
  }
}

class KafkaHistoryReader implements HistoryReader {
  private readonly attempt: Attempt;
  private readonly journal: KafkaLogReader;
  private readonly ticks: TickMerger;
  private readonly placed: (PlacedPlan & { skips?: Skip[] })[] = [];
  /** The plans are known up to this entry. */
  private last = 0;
  private retired: KafkaTables | undefined;

  constructor(
    private readonly context: NodeContext,
    readonly checkpoint: ClusterCheckpoint,
  ) {
    const summary = structuredClone(checkpoint.summary);
    this.attempt = new Attempt(context.changed);
    this.attempt.defer(() => context.follower.close());
    this.journal = new KafkaLogReader(context, this.attempt, summary);
    this.ticks = new TickMerger(summary);
  }

  plans(): PlacedPlan[] {
    return [...this.placed];
  }

  async end(of: 'arrived' | 'handed-out'): Promise<number> {
    const { context, placed, checkpoint } = this;
    const { progress, follower, topics, control } = context;
    const { high } = of === 'arrived' ? await follower.range(topics.journal, 0) : { high: 0 };
    // The last offset may be the mark of a transaction.
    await this.attempt.until(() => (progress.sequencer?.offset ?? 0) >= high - 1, ARRIVED_MS);
    const { seq, revision: newest } = progress.sequencer ?? checkpoint.summary;
    for (let revision = checkpoint.summary.revision + placed.length; revision <= newest; revision++) {
      if (!control.plan(revision)) await control.catchUp();
      const found =
        control.plan(revision) ?? openPlan(await this.must<RetiredPlan>(`plan.${revision}`), control.secrets.open);
      const since = placed.length === 0 ? checkpoint.seq + 1 : progress.table.get<number>(planKey(revision));
      if (since === undefined) throw deleted();
      placed.push({ ...found, seq: since });
    }
    this.last = seq - 1;
    return this.last;
  }

  /** Its ticks are those that the sequencer made of the nodes' own. */
  async read(from: number): Promise<EntryRange> {
    const { journal, placed } = this;
    await this.until(() => journal.readable >= from);
    if (journal.hasGap) throw deleted();
    const out = new ByteWriter();
    let [{ bytes }, next] = [await journal.read(from), from];
    while (bytes.length > 0 && next <= this.last) {
      const at = placed.findLastIndex(({ seq }) => seq <= next);
      const cut = cutEntries(bytes, next, Infinity, Math.min(this.last, (placed[at + 1]?.seq ?? Infinity) - 1));
      this.ticks.merge(cut, placed[at].plan);
      const last = new EntryCursor(cut.entries);
      while (last.next());
      const kept = cut.entries.subarray(0, cut.tick ? last.start : last.end);
      const start = out.claim(kept.length);
      out.buffer.set(kept, start);
      if (cut.tick) writeEntry(out, EntryKind.tick, 0, { payload: JSON.stringify(cut.tick) }, cut.tick.wall);
      [bytes, next] = [bytes.subarray(cut.entries.length), cut.last + 1];
    }
    journal.passTo(next);
    return { first: from, count: next - from, bytes: out.bytes() };
  }

  async *state(table: number): AsyncIterable<Uint8Array> {
    const { context, checkpoint } = this;
    const { follower, topics, progress, spec, changed } = context;
    const isKept = table in checkpoint.tables;
    const offset = isKept ? checkpoint.offset : progress.table.get<{ offset: number }>(backfillKey(table))?.offset;
    const from = { topic: topics.historyState, partition: 0, offset: offset ?? 0 };
    if (offset === undefined || (await follower.deletedFrom(from))) throw deleted();
    const reader = isKept
      ? new StateReader({ table, seq: checkpoint.seq }, spec.partitions)
      : new StateReader({ table }, 1);
    const take = (message: KafkaMessage): void => {
      reader.take(message);
      changed.notify();
    };
    const following = follower.follow(from, take, this.attempt.fail);
    try {
      while (!reader.isWhole || reader.rows.length > 0) {
        await this.until(() => reader.rows.length > 0);
        yield reader.rows.shift() as Uint8Array;
      }
    } finally {
      following.stop();
    }
  }

  async bundle(hash: string): Promise<Bundle> {
    return this.context.control.bundle(hash) ?? this.must(`code.${hash}`);
  }

  readonly tables: HistoryReader['tables'] = {
    changes: async (id, from, to = 0, held) => {
      const live = this.context.tables();
      if (live.store.latest(id) < to) await live.topic.catchUp();
      // In this order, since a version is copied before it is deleted.
      const names = live.topic.keys(id);
      const kept = await this.caughtUp();
      const documents: DocumentStore = {
        put: async () => {},
        delete: async () => {},
        names: async () => [...names, ...kept.topic.keys(id)],
        get: async <T>(name: string) => (await live.get<T>(name)) ?? (await kept.get<T>(name)) ?? this.must<T>(name),
      };
      return (await TableStore.open(documents)).changes(id, from, to, held);
    },
  };

  skipsFor(plan: Plan): Skip[] {
    return this.placed.find((placed) => placed.plan === plan)?.skips ?? this.context.control.skipsFor(plan);
  }

  close(): void {
    void this.attempt.cleanUp();
  }

  private async caughtUp(): Promise<KafkaTables> {
    const { topics, follower, writer, changed } = this.context;
    this.retired ??= new KafkaTables(new Table(topics.history, follower, writer, changed, this.attempt.fail));
    await this.attempt.during(this.retired.topic.catchUp());
    return this.retired;
  }

  private async must<T>(name: string): Promise<T> {
    const document = (await this.retired?.get<T>(name)) ?? (await (await this.caughtUp()).get<T>(name));
    if (document === undefined) throw deleted();
    return document;
  }

  private async until(holds: () => boolean): Promise<void> {
    await this.attempt.until(holds, READ_MS);
    if (holds()) return;
    const hint = 'Kafka may be away, or a branch may not have got that far. `contraflow status` shows both.';
    throw new ContraflowError('UNAVAILABLE', { message: 'Kafka has not given the history that is needed', hint });
  }
}

function deleted(): ContraflowError {
  const message = "Kafka's retention has deleted a part of that history";
  return new ContraflowError('UNAVAILABLE', { message, hint: 'Choose a later time.' });
}
