/** What the main thread and a spare worker say to each other during a trial or a shadow. */
import type { Problem } from '../../base/errors.js';
import type { Params } from '../../operators/service.js';
import type { MigrationStep, ServiceDescription } from '../../workflow/plan.js';
import type { Edge } from '../../workflow/topology.js';
import type { PackedBatch } from '../engine/batch.js';
import type { JobNode } from '../engine/job.js';
import type { Recording, StateCopy } from '../executor/recorder.js';
import type { Bundle } from '../modules/bundle.js';
import type { Reach } from '../modules/seal.js';
import type { NotTried, TrialReport } from '../public/changes.js';

export const OPT_IN_HINT = 'If such calls may be made more than once, set `trial: true` in its definition.';

/** How many records may wait for a shadow, on each side of the thread's border. */
export const MAX_WAITING = 10_000;

export type Side = NotTried['side'];

export interface VersionSetup {
  bundle: string;
  params: Params;
  migrations: MigrationStep[];
}

export interface TrialSetup {
  service: string;
  node: JobNode;
  bundles: Record<string, Bundle>;
  old?: VersionSetup;
  new: VersionSetup;
  /** The names of the inputs that the old version reads too. */
  sharedInputs: string[];
  /** Whether the new version inherits the old one's state. */
  keepsState: boolean;
  /** The bundles that may reach the outside world. */
  unsealed: string[];
  /** Only the key functions will be called. */
  keysOnly?: boolean;
}

/** What one parent emitted, before the edge has taken its share. */
export interface Feed {
  edge: Edge;
  batches: PackedBatch[];
}

export interface Findings {
  report: TrialReport;
  refusals: Problem[];
  warnings: Problem[];
}

export interface KeyComparison {
  /** How many records both key functions gave a key for. */
  compared: number;
  /** A key function tried to reach the outside world, so none was compared. */
  reachedOut?: boolean;
  changed?: { old: string; new: string };
  sameText: boolean;
  /** The key function reads params, and they differ. */
  paramsMatter: boolean;
}

export interface SealedInspection {
  /** Left out if the module does not load while it is sealed. */
  description?: ServiceDescription;
  /** What its top level tried to do. */
  reach?: Reach;
  optedIn: boolean;
}

/** Why a trial cannot go on: a version may not be run, or bundles that it has sealed have `trial: true`. */
export type Halt = NotTried | { optedIn: string[] };
export type Halting<T> = { result: T } | { halt: Halt };

export interface ShadowRound {
  /** The state of keys that the shadow does not have yet. */
  copies: StateCopy[];
  watermark: number;
  last: boolean;
}

export interface TrialCalls {
  inspectSealed(name: string, bundle: Bundle, params: Params): SealedInspection;
  /** Loads both versions. */
  openTrial(setup: TrialSetup, pulse: SharedArrayBuffer): Promise<Halting<void>>;
  /** Replaces the input in hand, and gives those of its keys whose state has not been asked for yet. */
  feedTrial(feeds: Feed[], limitPerFeed: number): string[];
  compareKeys(): KeyComparison;
  runTrial(copies: StateCopy[], recordings: Recording[]): Promise<Halting<Findings>>;
  /** Runs the input in hand, then the timers up to the watermark. Gives the report so far. */
  runShadow(round: ShadowRound): Promise<Halting<TrialReport>>;
  closeTrial(): void;
}

/** Progress in shared memory, so that it can be read while the worker is stuck. */
export class Pulse {
  private readonly cells: Int32Array;

  constructor(readonly buffer: SharedArrayBuffer = new SharedArrayBuffer(8)) {
    this.cells = new Int32Array(buffer);
  }

  get beats(): number {
    return Atomics.load(this.cells, 0);
  }

  /** The version that ran last. */
  get side(): Side {
    return Atomics.load(this.cells, 1) === 1 ? 'old' : 'new';
  }

  beat(side: Side): void {
    Atomics.store(this.cells, 1, side === 'old' ? 1 : 0);
    Atomics.add(this.cells, 0, 1);
  }
}
