/** What the main thread and a spare worker say to each other during a trial or a shadow. */
import type { Problem } from '../../errors.js';
import type { Params } from '../../operators/service.js';
import type { MigrationStep } from '../../workflow/plan.js';
import type { Edge } from '../../workflow/topology.js';
import type { TrialReport } from '../change-types.js';
import type { PackedBatch } from '../engine/batch.js';
import type { JobNode } from '../engine/job.js';
import type { Bundle } from '../modules/bundle.js';

export type Side = 'old' | 'new';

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
  changed?: { old: string; new: string };
  sameText: boolean;
  /** The key function reads params, and they differ. */
  paramsMatter: boolean;
}

export interface TrialCalls {
  /** Loads both versions. False if the new one has opted out of trials. */
  openTrial(setup: TrialSetup, pulse: SharedArrayBuffer): boolean;
  /** Replaces the input in hand, and gives those of its keys whose state has not been asked for yet. */
  feedTrial(feeds: Feed[], limitPerFeed: number): string[];
  compareKeys(): KeyComparison;
  runTrial(rows: Uint8Array[]): Promise<Findings>;
  /** Runs the input in hand, then the timers up to the watermark. Gives the report so far. */
  runShadow(rows: Uint8Array[], watermark: number, last: boolean): Promise<TrialReport>;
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
