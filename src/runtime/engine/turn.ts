/**
 * A turn is the way of one record or timer through a pipeline. All that it did can be undone until it is committed, so a
 * failed record leaves no trace.
 */

import { messageOf } from '../../base/errors.js';
import type { Hold, StateCell } from '../../operators/ambient.js';
import type { PipelinePosition, SubscriptionTurn } from '../subscription/wiring.js';
import { listened, type NodeTime } from '../time/node-time.js';
import type { Cell, KeyEntry } from './cells.js';
import type { KeyedState } from './keyed-state.js';
import { MAIN_OUTPUT } from './outcome.js';
import { plainRecord } from './plain-data.js';
import type { Program } from './program.js';
import { tracker } from './turn-tracker.js';

export interface Emission {
  /** The output's name, a skip's reason, or a warning's message. */
  name: string;
  kind: 'value' | 'skip' | 'warning' | 'failure';
  value: unknown;
  time: number;
  error?: unknown;
  /** Where a retry of it would enter the pipeline. */
  stage?: PipelinePosition;
}

const isAside = ({ kind, name }: Emission): boolean => kind === 'failure' || (kind === 'value' && name !== MAIN_OUTPUT);

export interface Firing {
  state: string;
  time: number;
  /** Its place among the tick's timers: never before the key's previous timer, then by its index within the key. */
  orderTime: number;
  index: number;
  /** For a timer of RxJS, its cell. */
  timer: Cell | undefined;
  /** The key's subscription has had its last turn. */
  afterEnd: boolean | undefined;
}

interface Write {
  name: string;
  replaced: Cell | undefined;
  previous: Write | undefined;
}

/** The service, as a turn sees it. */
export interface TurnHost {
  readonly program: Program;
  readonly state: KeyedState;
  /** Called before a turn reads or writes the named state. */
  touching(turn: Turn, name: string): void;
  resume(turn: Turn, step: () => void): void;
  broadcastValue(cells: readonly Cell[], name: string): unknown;
}

/** The replica in which a turn runs. */
interface TurnReplica {
  openTurns: number;
  run(turn: Turn, step?: () => void): void;
  finish(turn: Turn): boolean;
}

export class Turn implements SubscriptionTurn {
  key = '';
  input = '';
  horizon: number;
  earned: number;
  fired: number;
  time: number;
  value: unknown;
  /** Its row in the job's input, and the timer that it fires. A timer that fires before a record has both. */
  row = -1;
  firing: Firing | undefined;
  /** Set for a retry that enters the pipeline part of the way along. */
  stage: PipelinePosition | undefined;
  replica: TurnReplica | undefined;
  /** Its key's own subscription, for as long as the turn runs. */
  subscription: { drop(): void } | undefined;
  /** For a record, the timers that had to fire first. For such a timer, that record. */
  timersBefore: Turn[] | undefined;
  precedes: Turn | undefined;
  broadcastCells: readonly Cell[] | undefined;
  emissions: Emission[] | undefined;
  /** Set while other turns of its key may be open. */
  touched: string[] | undefined;
  failure: { error: unknown; release?: Release } | undefined;
  holds = 0;
  /** Its record waits for the calls with which its key's subscription began. */
  waitsToBegin = false;
  private attempt = 0;
  /** The released value that is now in the pipe, and how many the turn itself has released. */
  private releasing: Release | undefined;
  private released = 0;
  private failedReleases: FailedReleases | undefined;
  private entry: KeyEntry | undefined;
  private lastWrite: Write | undefined;
  /** The state that it wrote last, which `keyedScan` goes on to emit. */
  private checked: unknown;

  constructor(
    private readonly host: TurnHost,
    /** Told once the turn is committed. */
    readonly owner: { committed(turn: Turn): void },
    readonly startTime: number,
    private readonly clock: NodeTime,
    readonly watermark: number = clock.watermark,
  ) {
    this.time = startTime;
    this.earned = watermark;
    this.horizon = this.fired = clock.horizon;
  }

  get present(): number {
    return this.clock.present;
  }

  listened(from: number, to: number): number {
    return listened(this.clock, from, to);
  }

  get wrote(): boolean {
    return this.lastWrite !== undefined;
  }

  /** It has failed, or sent a value elsewhere than to the main output. */
  get setsAside(): boolean {
    return this.failure !== undefined || this.emissions?.some(isAside) === true;
  }

  get catchingUpTo(): number {
    return this.precedes ? Math.min(this.precedes.startTime, this.present) : this.horizon;
  }

  get lastOrder(): number {
    return this.stored?.lastOrder ?? 0;
  }

  get firstTimer(): Cell | undefined {
    return this.stored?.firstTimer;
  }

  get storedCells(): readonly Cell[] {
    return this.stored?.all() ?? [];
  }

  /** Whether the key has any cell but that one. */
  holdsMoreThan(name: string): boolean {
    const { stored } = this;
    const count = stored ? stored.cells.length + (stored.many?.size ?? 0) : 0;
    return count > (stored?.find(name) ? 1 : 0);
  }

  namesUnder(prefix: string): string[] {
    return this.stored?.under(prefix).map(({ name }) => name) ?? [];
  }

  read(name: string): StateCell | undefined {
    this.host.touching(this, name);
    const cell = this.stored?.find(name);
    if (!cell || cell.stamp === this.host.program.stamp) return cell;
    const migrated = this.migrated(cell);
    this.write(name, migrated);
    return migrated;
  }

  peek(name: string): StateCell | undefined {
    const cell = this.stored?.find(name);
    return !cell || cell.stamp === this.host.program.stamp ? cell : this.migrated(cell);
  }

  write(name: string, cell: StateCell | undefined): void {
    const { state, program } = this.host;
    const replaced = this.stored?.find(name);
    if (program.checksState) {
      state.check(name, cell?.value, replaced?.value);
      this.checked = cell?.value;
    }
    this.entry ??= state.create(this.key);
    this.lastWrite = { name, replaced, previous: this.lastWrite };
    const { stamp } = program;
    state.set(
      this.entry,
      name,
      cell && {
        name,
        stamp,
        value: cell.value,
        timers: cell.timers,
        expires: cell.expires,
        kept: program.keptOf(replaced),
        order: cell.order,
      },
    );
  }

  broadcast(name: string): unknown {
    return this.host.broadcastValue(this.broadcastCells ?? [], name);
  }

  skip(reason: string): void {
    this.add({ name: reason, kind: 'skip', value: undefined, time: this.time });
  }

  warn(message: string): void {
    this.add({ name: message, kind: 'warning', value: undefined, time: this.time });
  }

  divert(output: string, value: unknown, from?: string): void {
    this.add({
      name: output,
      kind: 'value',
      value: value === this.checked ? value : plainRecord(value),
      time: this.time,
      stage: from === undefined ? undefined : { state: from, side: 'before' },
    });
  }

  release(value: unknown, stage: PipelinePosition | undefined, pass: () => void): boolean {
    const outer = this.releasing;
    const release = { path: outer ? [...outer.path, outer.released++] : [this.released++], released: 0 };
    const failed = tracker.heldRuledOut ? { error: tracker.heldRuledOut } : this.failedReleases?.of(release);
    if (failed) {
      this.reject(value, failed.error, stage);
      return false;
    }
    this.releasing = release;
    tracker.releasing(true);
    try {
      pass();
    } finally {
      this.releasing = outer;
      tracker.releasing(outer !== undefined);
    }
    return true;
  }

  /** What follows a resumed call is no longer the doing of the value that made it. */
  leaveRelease(): void {
    this.releasing = undefined;
  }

  reject(value: unknown, error: unknown, stage?: PipelinePosition): void {
    this.add({ name: '', kind: 'failure', value, time: this.time, error, stage });
  }

  fail(error: unknown): void {
    this.failure ??= { error, release: this.releasing };
  }

  /** After a failure and its undoing: whether that was a released value's, and so the turn is to run again. */
  spareRest(): boolean {
    if (!this.failure?.release) return false;
    this.failedReleases ??= new FailedReleases();
    this.failedReleases.add(this.failure.release, this.failure.error);
    this.failure = this.touched = undefined;
    return true;
  }

  /** It is to run again on other state, where other values may fail. */
  forgetFailures(): void {
    this.failure = this.touched = this.failedReleases = undefined;
  }

  hold(): Hold {
    this.holds++;
    return new TurnHold(this, this.attempt, this.time, this.releasing);
  }

  isAttempt(attempt: number): boolean {
    return attempt === this.attempt;
  }

  resume(step: () => void, time: number, releasing: Release | undefined): void {
    this.holds--;
    this.releasing = releasing;
    this.time = time;
    this.host.resume(this, () => {
      tracker.releasing(releasing !== undefined);
      step();
    });
  }

  /** Takes back its writes and output, and disowns the calls that it awaits. */
  undo(): void {
    this.subscription?.drop();
    this.subscription = undefined;
    for (let write = this.lastWrite; write; write = write.previous) {
      this.host.state.set(this.entry as KeyEntry, write.name, write.replaced);
    }
    this.lastWrite = this.emissions = this.releasing = undefined;
    this.holds = this.released = 0;
    this.time = this.startTime;
    this.attempt++;
  }

  /** It is kept until its job ends, and must not keep the old state alive for as long. */
  commit(): void {
    this.lastWrite = this.broadcastCells = this.checked = undefined;
  }

  private get stored(): KeyEntry | undefined {
    this.entry ??= this.host.state.get(this.key);
    return this.entry;
  }

  private migrated(cell: Cell): Cell | undefined {
    const { program } = this.host;
    return program.isWithdrawn(cell) ? undefined : program.migrate(cell);
  }

  private add(emission: Emission): void {
    if (this.emissions) this.emissions.push(emission);
    else this.emissions = [emission];
  }
}

class TurnHold implements Hold {
  constructor(
    private readonly turn: Turn,
    private readonly attempt: number,
    private readonly time: number,
    private readonly releasing: Release | undefined,
  ) {}

  get live(): boolean {
    return this.turn.isAttempt(this.attempt);
  }

  resume(step: () => void): void {
    if (this.live) this.turn.resume(step, this.time, this.releasing);
  }
}

/**
 * A value that an operator held, and lets go in a later turn, fails alone. Were that turn undone, the value
 * would be held again, and would fail every later turn of its key. So the turn is run again without it.
 */

/** Each failure repeats the turn, so after this many the values that follow are set aside untried. */
const MOST_FAILURES = 100;

/** A released value on its way through the rest of the pipeline. */
export interface Release {
  /** Its place among the turn's releases, and within those that it came from. */
  readonly path: readonly number[];
  /** How many values it has released in turn. */
  released: number;
}

/** The releases that failed in earlier attempts of one turn. */
export class FailedReleases {
  private readonly failures = new Map<string, { error: unknown }>();
  private untried: { after: number; error: Error } | undefined;

  add({ path }: Release, error: unknown): void {
    if (this.failures.set(path.join(), { error }).size < MOST_FAILURES) return;
    const message = `it was not tried, as ${MOST_FAILURES} values released with it had failed: ${messageOf(error)}`;
    this.untried = { after: Math.min(path[0], this.untried?.after ?? Infinity), error: new Error(message) };
  }

  of({ path }: Release): { error: unknown } | undefined {
    return this.failures.get(path.join()) ?? (this.untried && path[0] > this.untried.after ? this.untried : undefined);
  }
}
