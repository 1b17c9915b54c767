/** A plan is on disk, with its position, before its first epoch is handed out. */
import type { DocumentStore } from '../../storage/contracts.js';
import { isDiskFull } from '../../storage/disk.js';
import { type Keyring, PlanDocuments } from '../../storage/plan-documents.js';
import type { Blueprint, Plan } from '../../workflow/plan.js';
import type { WorkflowSpec } from '../../workflow/spec.js';

export interface PlacedPlan {
  /** The first journal entry that it handles. */
  seq: number;
  plan: Plan;
  /** The ids of removed services whose timers all fire before it applies. */
  flush?: number[];
}

export interface StoredPlan extends PlacedPlan {
  /** The workflow file as it was last read, to tell at a restart what was edited since, and what of that was refused. */
  file: Blueprint & { folder?: string; refused?: Refusals };
}

/** A plan that has not been given its position. */
export type NextPlan = Omit<StoredPlan, 'seq'>;

export interface RefusedVersion {
  bundle: string;
  /** A digest. Left out: the code is refused, whatever its params. */
  params?: string;
  /** It came with a workflow file, whose other edits may depend on it. */
  withFile?: boolean;
}

export interface Refusals {
  versions?: RefusedVersion[];
  /** The digest of a workflow file that was put back. */
  file?: string;
}

/** What a coordinator asks of the plans. */
export type Schedule = Readonly<Omit<PlanSchedule, 'last' | 'holdsBranches'>>;

/** Says which plan handles each journal entry. */
export class PlanSchedule<Entry extends PlacedPlan = PlacedPlan> {
  /** Nothing from this entry on may be handed out, since a plan for it is being stored. */
  heldFrom = Infinity;
  heldAt = 0;
  /** The hold stops the branches too, wherever they are. */
  holdsBranches = false;

  /** Oldest first. */
  constructor(readonly stored: Entry[]) {}

  get last(): Entry | undefined {
    return this.stored.at(-1);
  }

  get latest(): Plan {
    return (this.last as Entry).plan;
  }

  at(seq: number): Plan {
    return (this.stored.findLast((entry) => entry.seq <= seq) ?? this.stored[0]).plan;
  }

  nextChangeAfter(seq: number): number {
    return this.stored.find((entry) => entry.seq > seq)?.seq ?? Infinity;
  }

  flushAfter(seq: number): number[] | undefined {
    return this.stored.find((entry) => entry.seq === seq + 1 && entry.flush?.length)?.flush;
  }
}

/** The plans that replay may still need, on disk. */
export class PlanLog extends PlanSchedule<StoredPlan> {
  private storing = false;

  private constructor(
    private readonly documents: PlanDocuments<StoredPlan>,
    stored: StoredPlan[],
  ) {
    super(stored);
  }

  /** `file` gives the secrets whose key is lost. */
  static async open(store: DocumentStore, keys: Keyring, file: WorkflowSpec): Promise<PlanLog> {
    const documents = new PlanDocuments<StoredPlan>(store, keys);
    return new PlanLog(documents, await documents.load(file));
  }

  hold(seq: number, holdsBranches = true): void {
    if (this.heldFrom === Infinity) this.heldAt = performance.now();
    [this.heldFrom, this.holdsBranches] = [seq, holdsBranches];
  }

  release(): void {
    if (!this.storing) [this.heldFrom, this.holdsBranches] = [Infinity, false];
  }

  /** It replaces any plan of that revision. If it fails and the plan may be on disk all the same, a hold stays for good. */
  async write(entry: StoredPlan): Promise<void> {
    this.storing = true;
    try {
      await this.documents.put(entry);
    } catch (error) {
      if (!isDiskFull(error)) throw error;
      await this.documents.delete(entry);
      this.storing = false;
      throw error;
    }
  }

  /** Lets a written plan run, and ends the hold. */
  adopt(entry: StoredPlan): void {
    this.stored.push(entry);
    this.storing = false;
    this.release();
  }

  /** Notes a new reading of the workflow file that leaves the plan as it is. */
  async refile(file: StoredPlan['file']): Promise<void> {
    const last = this.last as StoredPlan;
    await this.documents.put({ ...last, file });
    last.file = file;
  }

  /** Forgets the plans that ended at or before the checkpoint. */
  async prune(checkpointSeq: number): Promise<void> {
    while (this.stored.length > 1 && this.stored[1].seq <= checkpointSeq) {
      await this.documents.delete(this.stored.shift() as StoredPlan);
    }
  }
}
