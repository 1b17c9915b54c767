/**
 * Keeps a workflow's logs within their budgets. Pressure travels upstream: a full outbox or log stops the epochs of the part
 * that writes it, and a full journal stops sources. Ticks, checkpoints and plans are never held, since they are what frees space.
 */
import { ContraflowError, messageOf } from '../../base/errors.js';
import { NumberSet } from '../../base/number-set.js';
import { sizeText } from '../../base/quantities.js';
import { Condition } from '../../base/waiting.js';
import { ByteWriter } from '../../storage/byte-writer.js';
import type { WorkflowStorage } from '../../storage/data-directory.js';
import type { Outbox } from '../../storage/outbox.js';
import { type EncodedRecords, readOutputRecords, writeOutputRecord } from '../../storage/output-records.js';
import type { Logger } from '../../telemetry/logger.js';
import { branchOf, TRUNK } from '../../workflow/branches.js';
import { isFiniteWorkflow } from '../../workflow/connectors.js';
import type { Plan } from '../../workflow/plan.js';
import type { Budget, StorageSpec } from '../../workflow/spec.js';
import { isUnreadable } from '../engine/dead-letter.js';
import type { Coordinator } from '../executor/coordinator.js';
import { gatheringMs } from '../executor/pacer.js';
import type { PlanLog } from '../executor/plan-log.js';
import { DEAD_LETTERS } from '../executor/progress.js';
import type { StorageStatus, StoreUsage } from '../public/handles.js';

/** A drop goes down to this share of the budget, so that drops are few. */
const AFTER_DROP = 0.75;
/** Sources stop this short of a full disk, so that a backlog leaves room for its own output and checkpoint. */
const RESERVE = { bytes: 64e6, share: 0.05 };
const WARNING_MS = 60_000;
const UNREADABLE_LEFT_OUT =
  'Unreadable messages are counted and not kept, until the dead letters that are stored are retried or purged';
/** Past this share of the budget the oldest letters go, up to the first readable one that waits. */
const UNREADABLE_SHARE = 1 / 8;
/** Behind such a letter nothing can go, so past this share new unreadable letters are left out. */
const LAST_SHARE = 1 / 4;

interface BudgetOptions {
  storage: WorkflowStorage;
  plans: PlanLog;
  outboxes: ReadonlyMap<number, Outbox>;
  retried: RetriedLetters;
  log: Logger;
  /** Epochs and files that were waiting should look again. */
  reviewed(): void;
  failed(error: Error): void;
}

interface Bounded {
  name: string;
  kind: 'outbox' | 'branch' | 'dead-letters';
  /** The trunk or branch that writes it. Left out: all do. */
  writer?: number;
  outbox: Outbox;
  budget: Budget;
}

export class Budgets {
  readonly gate = new Gate(() => this.sourceProblem());
  private nearlyFull = false;
  private readonly letters: LetterKeeper;
  private boundedBy: { plan: Plan; stores: Bounded[] } | undefined;
  private readonly warnedAt = new Map<string, number>();

  constructor(private readonly options: BudgetOptions) {
    options.storage.space.onChange = () => this.review();
    const outbox = options.outboxes.get(DEAD_LETTERS) as Outbox;
    this.letters = new LetterKeeper(outbox, options.retried);
    // Under another policy it sees them too, since a change may bring this one.
    outbox.admit = (letters) => {
      const { size, whenFull } = this.spec.deadLetters;
      const admitted = this.letters.admit(letters, whenFull === 'drop-unreadable' ? size : Infinity);
      if (admitted.count < letters.count) this.warn('$unreadable', UNREADABLE_LEFT_OUT);
      return admitted;
    };
  }

  /** Why the trunk may hand out no epoch. */
  get epochProblem(): string | undefined {
    return this.problemOf(TRUNK);
  }

  /** The same for any part. */
  problemOf(part: number): string | undefined {
    for (const { name, kind, outbox, budget, writer = part } of this.bounded()) {
      if (writer !== part) continue;
      if (outbox.stalled) return this.options.storage.space.problem;
      const waiting = outbox.cursor.delivered < outbox.appended;
      if (budget.whenFull === 'drop-oldest' || outbox.bytes < budget.size || !waiting) continue;
      const problem = `at the budget of ${sizeText(budget.size)}, so processing waits`;
      if (kind === 'outbox') return `the outbox of "${name}" is ${problem}`;
      if (kind === 'branch') return `the log of the branch "${name}" is ${problem}`;
      if (budget.whenFull === 'push-back') return `the dead letters are ${problem}`;
      if (this.letters.waitingBytes >= budget.size) return `the dead letters are ${problem}; retry or purge them`;
    }
    return undefined;
  }

  /** A file keeps its own backlog, so it is never read so far ahead that something is dropped. */
  get roomForFiles(): boolean {
    const { size, whenFull } = this.spec.journal;
    return !this.gate.problem && (whenFull === 'push-back' || this.options.storage.journal.bytes < size / 2);
  }

  /** The last journal entry to give up, or 0. */
  get dropThrough(): number {
    const { storage, plans } = this.options;
    const { size, whenFull } = this.spec.journal;
    if (whenFull !== 'drop-oldest' || storage.journal.bytes <= size) return 0;
    const live = !isFiniteWorkflow(plans.latest.spec);
    return live ? storage.journal.excess(size * AFTER_DROP) : 0;
  }

  /** Call it whenever a log may have grown or shrunk. */
  review(coordinator?: Coordinator): void {
    const { storage, failed, reviewed } = this.options;
    const { journal } = storage;
    journal.fit(this.spec.journal.size);
    journal.syncInterval = this.spec.syncInterval;
    journal.latency = gatheringMs(this.options.plans.latest);
    for (const { name, outbox, budget } of this.bounded()) {
      if (budget.whenFull === 'drop-unreadable') {
        this.reviewLetters(outbox, budget.size * UNREADABLE_SHARE);
        continue;
      }
      outbox.fit(budget.size);
      if (budget.whenFull !== 'drop-oldest' || outbox.bytes <= budget.size) continue;
      if (!outbox.dropOldest(budget.size * AFTER_DROP)) continue;
      this.warn(name, `The oldest records of ${name} are dropped, to keep within ${sizeText(budget.size)}`);
      outbox.saveCursor().catch(failed);
    }
    const tight = this.nearlyFull || journal.stalled || journal.bytes >= this.spec.journal.size / 2;
    if (coordinator && tight && journal.frees(coordinator.progress.seq)) coordinator.requestCheckpoint();
    if (this.dropThrough > 0) this.warn('$journal', 'The journal is over its budget; its oldest messages are dropped');

    const [sources, [epochs]] = [this.gate.review(), this.epochProblems];
    if (sources) this.warn('$sources', `Pushing back: ${sources}`);
    if (epochs) this.warn('$epochs', `Pushing back: ${epochs}`);
    reviewed();
  }

  async measureDisk(): Promise<void> {
    try {
      const { free, total } = await this.options.storage.room();
      this.nearlyFull = free < Math.min(RESERVE.bytes, total * RESERVE.share);
    } catch (error) {
      this.options.log.debug({ problem: messageOf(error) }, 'The free space cannot be measured');
    }
  }

  status(droppedMessages: number, bundleBytes: number): StorageStatus {
    const { journal, space } = this.options.storage;
    // Of a branch's logs, the fullest stands for all.
    const usage = this.bounded().map(({ name, kind }): [string, StoreUsage] => {
      const alike = this.bounded().filter((other) => other.name === name && other.kind === kind);
      const [{ outbox, budget }] = alike.sort((a, b) => b.outbox.bytes - a.outbox.bytes);
      const owner = kind === 'outbox' ? { sink: name } : kind === 'branch' && { branch: name };
      const dropped = outbox.cursor.dropped ?? 0;
      return [`${kind} ${name}`, { kind, ...owner, bytes: outbox.bytes, budget: budget.size, dropped }];
    });
    const stores: StoreUsage[] = [
      { kind: 'journal', bytes: journal.bytes, budget: this.spec.journal.size, dropped: droppedMessages },
      ...new Map(usage).values(),
      { kind: 'bundles', bytes: bundleBytes, budget: this.spec.bundles, dropped: 0 },
    ];
    const problems = new Set([space.problem, ...this.epochProblems, this.sourceProblem()]);
    return { stores, problems: [...problems].filter((problem) => problem !== undefined) };
  }

  private get epochProblems(): string[] {
    const branches = this.options.plans.latest.branches ?? [];
    return [TRUNK, ...branches.map(({ id }) => id)].flatMap((part) => this.problemOf(part) ?? []);
  }

  private reviewLetters(outbox: Outbox, share: number): void {
    outbox.fit(share);
    if (outbox.bytes <= share) return;
    const { dropped } = outbox.cursor;
    if (this.letters.dropOldest(share * AFTER_DROP)) outbox.saveCursor().catch(this.options.failed);
    if ((outbox.cursor.dropped ?? 0) > (dropped ?? 0)) {
      this.warn('$letters', `The oldest unreadable dead letters are dropped, to keep within ${sizeText(share)}`);
    }
    this.letters.search().then(
      (passed) => passed && this.review(),
      (error) => this.warn('$search', `The dead letters cannot be searched: ${messageOf(error)}`),
    );
  }

  private get spec(): StorageSpec {
    return this.options.plans.latest.spec.storage;
  }

  /** A removed sink's outbox is left out: it no longer grows. */
  private bounded(): Bounded[] {
    const { plans, outboxes } = this.options;
    const plan = plans.latest;
    if (this.boundedBy?.plan === plan) return this.boundedBy.stores;
    const { spec, ids, branches = [] } = plan;
    // A record that was dropped from a log would change what the branch computes.
    const budget: Budget = { size: spec.storage.outbox.size, whenFull: 'push-back' };
    const at = (id: number): Outbox => outboxes.get(id) as Outbox;
    const stores: Bounded[] = [
      ...Object.keys(spec.sinks).map(
        (name): Bounded => ({
          name,
          kind: 'outbox',
          writer: branchOf(plan, name),
          outbox: at(ids[name]),
          budget: spec.storage.outbox,
        }),
      ),
      ...branches.flatMap(({ members: [name], logs }) =>
        Object.entries(logs).map(
          ([writer, id]): Bounded => ({ name, kind: 'branch', writer: Number(writer), outbox: at(id), budget }),
        ),
      ),
      { name: 'the dead letters', kind: 'dead-letters', outbox: at(DEAD_LETTERS), budget: spec.storage.deadLetters },
    ];
    this.boundedBy = { plan, stores };
    return stores;
  }

  private sourceProblem(): string | undefined {
    const { journal, space } = this.options.storage;
    if (space.problem) return space.problem;
    if (this.nearlyFull) return 'the disk is full but for a small reserve, so sources wait';
    const { size, whenFull } = this.spec.journal;
    // A drop takes a checkpoint, and a flood can outrun that.
    if (journal.bytes < (whenFull === 'push-back' ? size : 2 * size)) return undefined;
    return `the journal is at its budget of ${sizeText(size)}, so sources wait`;
  }

  private warn(subject: string, message: string): void {
    if (performance.now() - (this.warnedAt.get(subject) ?? Number.NEGATIVE_INFINITY) < WARNING_MS) return;
    this.warnedAt.set(subject, performance.now());
    this.options.log.warn({}, message);
  }
}

/** Whether the journal takes more messages. Those who wait at it pass in the order in which they came. */
export class Gate {
  /** Why it is closed, as of the last review. */
  problem: string | undefined;
  private readonly changed = new Condition();

  constructor(private readonly check: () => string | undefined = () => undefined) {}

  review(): string | undefined {
    this.problem = this.check();
    if (this.problem === undefined) this.changed.notify();
    return this.problem;
  }

  refuseIfClosed(): void {
    const problem = this.review();
    if (problem) throw new ContraflowError('UNAVAILABLE', `Nothing was taken: ${problem}. Try again later.`);
  }

  /** Call `wake` when `excused` may have become true. */
  passed(excused: () => boolean): Promise<void> {
    this.review();
    return this.changed.until(() => this.problem === undefined || excused());
  }

  wake(): void {
    this.changed.notify();
  }
}

interface RetriedLetters {
  numbers(): NumberSet;
  /** Resolves once their retries are on disk. */
  stored(): Promise<void>;
}

/**
 * Keeps dead letters within their budget under `drop-unreadable`. A letter that holds a readable record stays until it
 * is retried or purged, and only such letters can stop the workflow. Unreadable ones get a share of the budget.
 */
class LetterKeeper {
  /** No letter up to this number has to be kept. */
  private cleared = 0;
  /** The readable letter at which the last search stopped. */
  private waiting = 0;
  /** These two are upper bounds, since what an earlier run stored is unknown until it is searched. */
  private lastReadable: number;
  private readableBytes: number;
  private searching = false;

  constructor(
    private readonly outbox: Outbox,
    private readonly retried: RetriedLetters,
  ) {
    this.lastReadable = outbox.appended;
    this.readableBytes = outbox.bytes;
  }

  /** About how many bytes of readable letters wait for a retry. */
  get waitingBytes(): number {
    if (this.allCleared) return 0;
    const rest = new NumberSet([[this.cleared + 1, this.lastReadable]]);
    return (Math.min(this.readableBytes, this.outbox.bytes) * rest.without(this.retried.numbers()).size) / rest.size;
  }

  /** Gives those of the new letters that are to be stored, and counts the others as dropped. */
  admit(letters: EncodedRecords, budget: number): EncodedRecords {
    const { outbox } = this;
    const records = readOutputRecords(letters.bytes);
    const unreadable = records.map(({ payload }) => isUnreadable(payload));
    if (this.allCleared) {
      this.readableBytes = 0;
      if (unreadable.every(Boolean)) return letters;
      // Junk that still waits for the disk has had no limit. In one segment with this letter, it could never be dropped.
      outbox.endFrame();
    }
    const out = new ByteWriter(letters.bytes.length);
    let [count, bytes] = [0, outbox.bytes];
    for (const [at, { id, route, payload }] of records.entries()) {
      if (unreadable[at] && bytes + payload.length > budget * LAST_SHARE) continue;
      writeOutputRecord(out, id, route, payload);
      count++;
      bytes += payload.length;
      if (unreadable[at]) continue;
      this.lastReadable = outbox.appended + count;
      this.readableBytes += payload.length;
    }
    if (count < letters.count) this.leave(outbox.cursor.delivered, letters.count - count);
    return { count, bytes: out.bytes() };
  }

  /** Drops the oldest letters that need not be kept, for the rest to fit in so many bytes. Says whether any went. */
  dropOldest(keptBytes: number): boolean {
    const { delivered } = this.outbox.cursor;
    const through = Math.min(this.outbox.excess(keptBytes), this.allCleared ? Infinity : this.cleared);
    if (through <= delivered) return false;
    this.leave(through, new NumberSet([[delivered + 1, through]]).without(this.retried.numbers()).size);
    return true;
  }

  /** Reads on to the first readable letter that waits. Says whether it passed any. */
  async search(): Promise<boolean> {
    const { outbox } = this;
    const retried = this.retried.numbers();
    const goesOn = (): boolean =>
      !this.allCleared && this.cleared < outbox.synced && (this.waiting <= this.cleared || retried.has(this.waiting));
    if (this.searching || !goesOn()) return false;
    const before = this.cleared;
    this.searching = true;
    try {
      await this.retried.stored();
      while (goesOn()) {
        const from = this.cleared;
        const letters = await outbox.read(from);
        const at = letters.findIndex(({ payload }, index) => !retried.has(from + index + 1) && !isUnreadable(payload));
        this.cleared = from + (at < 0 ? letters.length : at);
        if (at >= 0) this.waiting = this.cleared + 1;
      }
    } finally {
      this.searching = false;
    }
    return this.cleared > before;
  }

  private get allCleared(): boolean {
    // A purge moves the cursor.
    this.cleared = Math.max(this.cleared, this.outbox.cursor.delivered);
    return this.cleared >= this.lastReadable;
  }

  private leave(delivered: number, more: number): void {
    const { cursor } = this.outbox;
    this.outbox.advance({ ...cursor, delivered, dropped: (cursor.dropped ?? 0) + more });
  }
}
