/**
 * Before a service's code runs, the worker writes down whose turn it is, in memory that the main thread can
 * still read when the worker is stuck or dead.
 */
import type { Batch } from './batch.js';
import { pathId } from './batch.js';

const BEATS = 0;
const PHASE = 1;
const NODE = 2;
const PATH_LENGTH = 3;
const RELEASING = 4;
const OLD_VERSION = 5;
const PATH = 6;
const LONGEST_PATH = 1100;

/** Ends the id of a turn that was passing on a held value. Only such values are then ruled out, and not the turn. */
const HELD = '/held';

export const Phase = { between: 0, inTurn: 1, storing: 2 } as const;

/** A record that the watchdog has ruled out, or with no `id`, every record from `seq` on. */
export interface Skip {
  node: number;
  codeRevision: number;
  seq: number;
  id?: string;
  why: string;
}

export class WatchdogError extends Error {}

export interface TrackerReading {
  beats: number;
  phase: number;
  /** On a spare worker, which of the two versions in a trial ran last. */
  version: 'old' | 'new';
  /** The turn in progress, or else the last one. */
  turn?: { node: number; seq: number; id: string };
}

/** A node's code has kept its worker for so long on one record or timer. */
export interface LongTurn {
  node: number;
  ms: number;
}

export class TurnTracker {
  skips: Skip[] = [];
  /** The error to fail the held values with that this turn lets go, if they must not be run. */
  heldRuledOut: WatchdogError | undefined;
  private cells: Float64Array;

  constructor(memory: SharedArrayBuffer = TurnTracker.allocate()) {
    this.cells = new Float64Array(memory);
  }

  static allocate(): SharedArrayBuffer {
    return new SharedArrayBuffer(8 * (PATH + LONGEST_PATH));
  }

  attach(memory: SharedArrayBuffer): void {
    this.cells = new Float64Array(memory);
  }

  beat(): void {
    this.cells[BEATS]++;
  }

  enterVersion(version: TrackerReading['version']): void {
    this.cells[OLD_VERSION] = Number(version === 'old');
    this.beat();
  }

  /** Gives the error to fail the record with, if it must not be run. */
  enterRecord(node: number, batch: Batch, row: number): WatchdogError | undefined {
    return this.enter(node, batch.copyPath(row, this.cells, PATH));
  }

  enterTimer(node: number, path: number[]): WatchdogError | undefined {
    this.cells.set(path, PATH);
    return this.enter(node, path.length);
  }

  releasing(isReleasing: boolean): void {
    this.cells[RELEASING] = Number(isReleasing);
  }

  leave(): void {
    this.cells[PHASE] = Phase.between;
  }

  isQuarantined(node: number, seq: number): boolean {
    return this.skips.some((skip) => skip.node === node && skip.id === undefined && skip.seq <= seq);
  }

  /** Packing a large state takes long, and is no stall. */
  storing<T>(work: () => T): T {
    this.cells[PHASE] = Phase.storing;
    try {
      return work();
    } finally {
      this.beat();
      this.leave();
    }
  }

  read(): TrackerReading {
    const { cells } = this;
    const held = cells[RELEASING] ? HELD : '';
    const turn = cells[NODE] > 0 ? { node: cells[NODE], seq: cells[PATH], id: this.id() + held } : undefined;
    return { beats: cells[BEATS], phase: cells[PHASE], version: cells[OLD_VERSION] ? 'old' : 'new', turn };
  }

  private id(): string {
    return pathId(this.cells, PATH, PATH + this.cells[PATH_LENGTH]);
  }

  private enter(node: number, pathLength: number): WatchdogError | undefined {
    const { cells } = this;
    cells[BEATS]++;
    cells[PHASE] = Phase.inTurn;
    cells[NODE] = node;
    cells[PATH_LENGTH] = pathLength;
    cells[RELEASING] = 0;
    this.heldRuledOut = undefined;
    for (const { node: skipped, seq, id, why } of this.skips) {
      if (skipped !== node) continue;
      if (id === undefined ? cells[PATH] >= seq : cells[PATH] === seq && id === this.id())
        return new WatchdogError(why);
      if (cells[PATH] === seq && id === this.id() + HELD) this.heldRuledOut = new WatchdogError(why);
    }
    return undefined;
  }
}

/** This thread's. */
export const tracker = new TurnTracker();
