/**
 * Decides when one machine's history keeps a checkpoint, and when it lets go of one: by age, or because the journal or
 * the disk needs the room. It holds nothing else up.
 */

import { BROADCAST_GROUP } from '../../base/key-groups.js';
import { unlessDiskFull } from '../../storage/disk.js';
import type { Outbox } from '../../storage/outbox.js';
import { branchOf, TRUNK } from '../../workflow/branches.js';
import { historyOf, isFiniteWorkflow } from '../../workflow/connectors.js';
import { keyedTables } from '../../workflow/topology.js';
import { DEAD_LETTERS, summaryOf } from '../executor/progress.js';
import {
  type HistoryReader,
  type JournalHistory,
  KEPT_CHECKPOINTS,
  type KeptCheckpoint,
  type PastOutlet,
} from '../forks/journal-history.js';
import type { HistoryStatus } from '../public/replay.js';
import type { SkipStore } from '../workers/watchdog.js';
import type { DiskHistory } from './disk-history.js';
import type { Parts } from './parts.js';

const SHORTEST_STEP_MS = 1000;
/** With no history, what has been processed is deleted this often. After it has given way, it tries again as soon. */
const EMPTY_STEP_MS = 60_000;
const LONGEST_REVIEW_MS = 10_000;
/** It is reviewed after so much has been stored too. */
const REVIEW_BYTES = 16e6;
const ASK_MS = 250;
/** It leaves this much of the disk free, which is well before sources wait. */
const RESERVE = { bytes: 256e6, share: 0.1 };
const GROUPS_AT_ONCE = 16;
/** Past output waits while so many records do, so that live output is not far behind it. */
const MOST_UNDELIVERED = 20_000;

export class HistoryKeeper implements JournalHistory {
  /** What the disk allows it, as of the last review. */
  private room = Infinity;
  /** Since the last step: when that was, and how many bytes have been deleted and were then stored. */
  private stepped = { at: Date.now(), entries: -1, bytes: 0 };
  private stepping: Promise<void> | undefined;
  private watching: Promise<void> | undefined;

  constructor(
    private readonly history: DiskHistory,
    private readonly parts: Parts,
    private readonly skips: SkipStore,
  ) {}

  get status(): HistoryStatus | undefined {
    return this.history.status;
  }

  /** Call it before any entry is processed. */
  async start(): Promise<void> {
    const { history, parts } = this;
    await (this.spanMs > 0 ? history.open() : history.close());
    const at = Date.now();
    if (history.checkpoints.length === 0 && history.isOpen && parts.stored.checkpoints.seqOf(TRUNK) === 0) {
      const first = { seq: 0, at, completeAt: at, tables: {} };
      history.begin(first);
      await history.save(first);
    }
    this.stepped = { at: history.checkpoints.at(-1)?.at ?? (this.spanMs > 0 ? 0 : at), entries: -1, bytes: this.bytes };
    this.watching = this.watch().catch(parts.lifecycle.fail);
  }

  /** Call it once the sources have stopped. With no history, the last checkpoint then leaves no message behind. */
  async stop(): Promise<void> {
    await Promise.all([this.watching, this.stepping]);
    if (this.spanMs > 0 || !this.isLive) return;
    const { storage, checkpoints } = this.parts.stored;
    await storage.journal.seal().then(() => storage.journal.trim(checkpoints.seqOf(TRUNK)), unlessDiskFull);
  }

  async open(since: number): Promise<HistoryReader> {
    const { parts } = this;
    const { journal } = parts.stored.storage;
    const hint =
      this.spanMs === 0
        ? 'To keep one, set storage.history in the workflow file, as in "history: 24h".'
        : "It is kept for storage.history, as far as the journal's budget and the disk have room.";
    return {
      ...(await this.history.reader(since, hint)),
      skipsFor: (plan) => this.skips.skipsFor(plan),
      async end(of) {
        const end = of === 'arrived' ? journal.appended : parts.trunk.coordinator.position - 1;
        await parts.lifecycle.unlessStopped(journal.sync());
        return end;
      },
    };
  }

  readonly outlet: PastOutlet = {
    through: (sinks) => {
      const { latest } = this.parts.stored.plans;
      const writers = Object.keys(latest.spec.sinks).flatMap((name) =>
        sinks.includes(latest.ids[name]) ? branchOf(latest, name) : [],
      );
      return Math.min(...writers.map((part) => this.progressOf(part)));
    },
    append: async (sink, records, signal) => {
      const { stored, lifecycle } = this.parts;
      const outbox = stored.outboxes.get(sink) as Outbox;
      outbox.append(outbox.through, records);
      const hasRoom = (): boolean => {
        const waiting = outbox.appended - outbox.cursor.delivered;
        const isFull = waiting > 0 && outbox.bytes > stored.plans.latest.spec.storage.outbox.size / 2;
        // The live graph must not wait for a sink.
        return signal.aborted || stored.plans.heldFrom < Infinity || (waiting < MOST_UNDELIVERED && !isFull);
      };
      await outbox.sync();
      while (!hasRoom()) await lifecycle.changed.until(hasRoom, 20);
    },
  };

  private get spanMs(): number {
    return historyOf(this.parts.stored.plans.latest.spec);
  }

  private get stepMs(): number {
    return this.spanMs === 0 ? EMPTY_STEP_MS : Math.max(SHORTEST_STEP_MS, this.spanMs / KEPT_CHECKPOINTS);
  }

  private get isLive(): boolean {
    return !isFiniteWorkflow(this.parts.stored.plans.latest.spec);
  }

  private get budget(): number {
    return this.parts.stored.plans.latest.spec.storage.journal.size;
  }

  private get bytes(): number {
    return this.history.bytes + this.parts.stored.storage.journal.bytes;
  }

  private get isInTheWay(): boolean {
    const { space } = this.parts.stored.storage;
    return this.bytes > this.budget || this.history.bytes > this.room || space.problem !== undefined;
  }

  private async watch(): Promise<void> {
    const { history, parts } = this;
    const { lifecycle } = parts;
    while (!lifecycle.ending) {
      const { spanMs } = this;
      await this.review();
      if (this.isStepDue) {
        this.stepping = this.step()
          .catch((error) => lifecycle.ending || unlessDiskFull(error))
          .catch(lifecycle.fail)
          .then(() => {
            this.stepping = undefined;
          });
      }
      const enough = this.bytes + Math.min(REVIEW_BYTES, this.budget / KEPT_CHECKPOINTS / 2);
      const isDue = (): boolean =>
        lifecycle.ending ||
        this.spanMs !== spanMs ||
        this.bytes > enough ||
        (history.checkpoints.length > 0 && this.isInTheWay);
      await lifecycle.changed.until(isDue, Math.min(LONGEST_REVIEW_MS, this.stepMs / 8));
    }
  }

  private async review(): Promise<void> {
    const { history, spanMs, stepMs } = this;
    if (spanMs === 0 && history.isOpen) await history.close();
    if (spanMs === 0) return;
    const disk = await this.parts.stored.storage.room().catch(() => undefined);
    this.room = disk ? history.bytes + disk.free - Math.min(RESERVE.bytes, disk.total * RESERVE.share) : Infinity;
    // A replay from the oldest checkpoint must not lose it at once.
    const expired = Date.now() - spanMs - (history.readers > 0 ? stepMs : 0);
    const before = history.bytes;
    await history.expire(
      ({ at }, next) => this.isInTheWay || Math.min(next?.at ?? Infinity, at + 1.5 * stepMs) <= expired,
    );
    this.stepped.bytes -= before - history.bytes;
  }

  private get isStepDue(): boolean {
    const { history, stepped, spanMs, stepMs } = this;
    // The system's clock may have been set back.
    const sinceMs = Math.abs(Date.now() - stepped.at);
    if (this.stepping || sinceMs < SHORTEST_STEP_MS) return false;
    if (spanMs === 0)
      return this.isLive && sinceMs >= stepMs && this.parts.stored.storage.journal.appended !== stepped.entries;
    if (history.checkpoints.length === 0)
      return sinceMs >= (this.isInTheWay ? stepMs : Math.min(stepMs, EMPTY_STEP_MS));
    return sinceMs >= stepMs || this.bytes - stepped.bytes >= this.budget / KEPT_CHECKPOINTS;
  }

  /** Files are deleted whole, so each step ends the segments that are being written. */
  private async step(): Promise<void> {
    const { history, parts } = this;
    const { storage, outboxes, checkpoints } = parts.stored;
    const entries = storage.journal.appended;
    this.stepped = { at: Date.now(), entries, bytes: this.bytes };
    if (this.spanMs > 0 && !history.isOpen) await history.open();
    await storage.journal.seal();
    for (const [id, outbox] of outboxes) if (id !== DEAD_LETTERS) await outbox.forgetDelivered().catch(() => {});
    if (!(await this.checkpointed(TRUNK, entries, Infinity))) return;
    await storage.journal.trim(checkpoints.seqOf(TRUNK));
    if (history.isOpen && !this.isInTheWay) await this.keepCheckpoint();
    this.stepped.bytes = this.bytes;
  }

  /** A branch's state is of use only from a later entry than its parents', since their output is worked out again. */
  private async keepCheckpoint(): Promise<void> {
    const { history, parts } = this;
    const { checkpoints, plans } = parts.stored;
    const kept: KeptCheckpoint = { seq: 0, at: 0, tables: {} };
    let plan = plans.latest;
    const isKept = await checkpoints.unchanged(async () => {
      const seq = checkpoints.seqOf(TRUNK);
      plan = plans.at(seq + 1);
      const tables = Object.fromEntries(keyedTables(plan).map((table) => [table, null]));
      history.begin(Object.assign(kept, { seq, at: Date.now(), clock: summaryOf(checkpoints.trunk).clock, tables }));
      return this.keepTables(kept, keyedTables(plan, TRUNK), seq);
    });
    if (!isKept) return history.begin(undefined);
    let { seq } = kept;
    for (const { id } of plan.branches ?? []) {
      if (keyedTables(plan, id).length === 0) continue;
      await history.save(kept);
      const keepBranch = async (): Promise<boolean> => {
        seq = checkpoints.seqOf(id);
        return plans.at(seq + 1) === plan && this.keepTables(kept, keyedTables(plan, id), seq);
      };
      if (!(await this.checkpointed(id, seq, this.stepMs / 2)) || !(await checkpoints.unchanged(keepBranch)))
        return history.save(kept);
    }
    kept.completeAt = seq === kept.seq ? kept.at : Date.now();
    await history.save(kept);
  }

  /** False if there is no room for them. */
  private async keepTables(kept: KeptCheckpoint, tables: number[], seq: number): Promise<boolean> {
    const { storage } = this.parts.stored;
    for (const table of tables) {
      for (let first = 0; first <= BROADCAST_GROUP; first += GROUPS_AT_ONCE) {
        const groups = Array.from(
          { length: Math.min(GROUPS_AT_ONCE, BROADCAST_GROUP + 1 - first) },
          (_, at) => first + at,
        );
        const rows = await storage.checkpoints.rows(table, groups);
        if (rows.length > 0 || first === 0) await this.history.addState(kept, table, rows);
        if (this.isInTheWay) await this.review();
        if (this.isInTheWay || this.parts.lifecycle.ending) return false;
      }
      kept.tables[table] = seq;
    }
    return true;
  }

  /** Has the part take a checkpoint at that entry or later, and says whether it has. */
  private async checkpointed(part: number, seq: number, limitMs: number): Promise<boolean> {
    const { parts } = this;
    const { lifecycle, stored } = parts;
    const isDone = (): boolean => stored.checkpoints.seqOf(part) >= seq;
    for (const end = performance.now() + limitMs; !isDone() && !lifecycle.ending && performance.now() < end; ) {
      const hasPassed = this.progressOf(part) >= seq;
      if (hasPassed) parts.all.find((supervisor) => supervisor.part === part)?.coordinator.requestCheckpoint();
      await lifecycle.changed.until(
        () => lifecycle.ending || isDone() || (!hasPassed && this.progressOf(part) >= seq),
        ASK_MS,
      );
    }
    return isDone() && !lifecycle.ending;
  }

  private progressOf(part: number): number {
    return this.parts.all.find((supervisor) => supervisor.part === part)?.coordinator.progress.seq ?? 0;
  }
}
