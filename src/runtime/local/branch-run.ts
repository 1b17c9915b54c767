/** One branch on one machine: the plans that it runs, the logs that it reads, and new versions that overtake those. */

import { unlessDiskFull } from '../../storage/disk.js';
import type { Outbox } from '../../storage/outbox.js';
import { abandonedServices, findBranch, lastOvertaking, overtakenPlan, TRUNK } from '../../workflow/branches.js';
import type { Branch, Plan } from '../../workflow/plan.js';
import { Chase } from '../changes/chase.js';
import type { Tally } from '../engine/outcome.js';
import { BranchCutter } from '../executor/branch-log.js';
import type { OutputLog } from '../executor/committer.js';
import type { PlacedPlan, PlanLog, Schedule } from '../executor/plan-log.js';
import { DEAD_LETTERS, summaryOf } from '../executor/progress.js';
import { type BranchReading, countsOf } from '../observe/branches.js';
import type { Layout } from '../public/scaling.js';
import type { BranchLetters } from './part-checkpoints.js';
import type { StoredWorkflow } from './stored-workflow.js';
import type { PartInput, Supervisor, SupervisorOptions } from './supervisor.js';
import { Takeover } from './takeover.js';

const WINDOW_MS = 2000;
/** How long a branch that is overtaken has for a last checkpoint. */
const CHECKPOINT_MS = 1000;

export class BranchRun {
  readonly supervisor: Supervisor;
  private input!: BranchCutter;
  private schedule!: BranchSchedule;
  private overtaking = false;
  private takeover: Takeover | undefined;
  private readonly letters: BranchLetters;
  private readonly chase = new Chase(WINDOW_MS);

  constructor(
    readonly id: number,
    private readonly stored: StoredWorkflow,
    supervise: (input: PartInput) => Supervisor,
  ) {
    const letters = stored.lettersOf(id);
    this.letters = letters;
    this.supervisor = supervise({
      state: stored.checkpoints.storeOf(id, (seq) => ({ letters: letters.positionAfter(seq) })),
      open: () => this.open(letters),
      mayCheckpoint: () => (this.takeover?.state ?? 'over') === 'over',
      end: () => this.logOf(this.branch.logs[TRUNK]).through,
    });
  }

  /** The one that it runs, or is about to. */
  get plan(): Plan {
    const { setup, position } = this.supervisor.coordinator;
    return setup?.plan ?? this.schedule.at(position);
  }

  get branch(): Branch {
    return findBranch(this.plan, this.id) as Branch;
  }

  get lagMs(): number {
    return this.input.lagMs(this.supervisor.coordinator.progress.seq);
  }

  /** It may be about to be overtaken. */
  get isChased(): boolean {
    return this.overtaking || this.chase.undecided;
  }

  read(totals: Record<number, Tally>): BranchReading {
    const { id, plan, branch, lagMs, schedule, stored } = this;
    const counts = countsOf(id, plansOf(stored.plans), totals);
    return { branch, revision: plan.revision, overtaken: schedule.overtaken, lagMs, ...counts };
  }

  /** Its threads are its own, so its workers are numbered afresh. A service that the layout lacks gets one replica. */
  narrow({ pools }: Layout, plan = this.plan): Layout {
    const members = (findBranch(plan, this.id) as Branch).members.filter((name) => name in plan.deployments);
    const workers = [...new Set(members.flatMap((name) => pools[name] ?? []))].sort((a, b) => a - b);
    const own = members.map((name) => [name, pools[name]?.map((worker) => workers.indexOf(worker)) ?? [0]]);
    return { decoders: [0], pools: Object.fromEntries(own) };
  }

  progressed(reject: SupervisorOptions['reject']): void {
    if (this.takeover?.state === 'replaying') this.reviewTakeover(this.takeover, reject);
    // Its logs are trimmed at its checkpoints, so one is due when a log gets tight.
    const { size } = this.stored.plans.latest.spec.storage.outbox;
    for (const [id, position] of Object.entries(this.input.positions)) {
      const log = this.logOf(Number(id));
      if (log.bytes >= size / 2 && log.frees(position)) this.supervisor.coordinator.requestCheckpoint();
    }
  }

  /** Moves each log's cursor to the checkpoint. In a backup it may have been ahead of that. */
  async trimLogs(): Promise<void> {
    const { positions = {} } = summaryOf(this.stored.checkpoints.of(this.id));
    for (const id of Object.values(this.branch.logs)) this.logOf(id).advance({ delivered: positions[id] ?? 0 });
    const logs = Object.keys(positions).flatMap((id) => this.stored.outboxes.get(Number(id)) ?? []);
    await Promise.all(logs.map((log) => log.frees(log.cursor.delivered) && log.saveCursor().catch(unlessDiskFull)));
  }

  /** Call it often while it `isChased`. */
  review(totals: Record<number, Tally>): void {
    const { id, plan, supervisor } = this;
    const { coordinator, lifecycle } = supervisor;
    if (this.overtaking || supervisor.recovering) return;
    // Its calls are about to be given up, and after a kill some of them are for records that were delivered.
    if (abandonedServices(plan, this.stored.plans.latest)) this.letters.pass(supervisor.storedThrough);
    const { seq } = coordinator.progress;
    const activity = { working: seq < coordinator.position - 1, replaying: seq < supervisor.storedThrough };
    const revision = this.chase.review({ id, plan, ...this.read(totals), ...activity }, plansOf(this.stored.plans));
    if (revision === 0) return;
    this.overtaking = true;
    this.overtake(revision)
      .catch((error) => lifecycle.ending || lifecycle.fail(error))
      .finally(() => {
        this.overtaking = false;
        lifecycle.changed.notify();
      });
  }

  /** Calls that hang allow no checkpoint. The new version then starts from the last one. */
  private async overtake(revision: number): Promise<void> {
    const { supervisor, schedule } = this;
    const { coordinator, lifecycle } = supervisor;
    schedule.held = true;
    coordinator.requestCheckpoint();
    const isSaved = (): boolean => coordinator.checkpointSeq >= coordinator.position - 1;
    await lifecycle.changed.until(() => lifecycle.ending || isSaved(), CHECKPOINT_MS);
    if (lifecycle.ending) return;
    await supervisor.restart(async () => {
      const passed = Math.max(coordinator.progress.seq, supervisor.storedThrough, this.letters.through);
      // A checkpoint syncs them as a rule, and a crash must not lose results that are never given again.
      await Promise.all([...this.stored.outboxes.values()].map((outbox) => outbox.sync()));
      await this.stored.checkpoints.overtake(this.id, revision, passed);
    });
  }

  private reviewTakeover(takeover: Takeover, reject: SupervisorOptions['reject']): void {
    const { coordinator, lifecycle } = this.supervisor;
    const { plans } = this.stored;
    const regressions = takeover.review(coordinator.progress, plans.at(coordinator.position), this.plan);
    const end = (): void => {
      takeover.state = 'over';
      coordinator.requestCheckpoint();
      lifecycle.changed.notify();
    };
    if (takeover.state === 'over') end();
    if (regressions.length === 0) return;
    void Promise.all(regressions.map(reject)).then(() => {
      const overtaking = lastOvertaking(this.plan, plansOf(plans), this.id)?.revision ?? 0;
      // If there was no way back, the version goes on.
      if (takeover === this.takeover && overtaking <= this.schedule.overtaken) end();
    });
  }

  private open(letters: BranchLetters): ReturnType<PartInput['open']> {
    const { stored, id } = this;
    const checkpoint = stored.checkpoints.of(id);
    const { seq, overtaken = 0, passed = 0 } = checkpoint;
    letters.pass(passed);
    this.takeover =
      passed > seq ? new Takeover(passed, summaryOf(checkpoint).totals, letters.countAfter(seq)) : undefined;
    this.schedule = new BranchSchedule(stored.plans, id, overtaken, this.takeover);
    this.input = new BranchCutter((log) => this.logOf(log), checkpoint.seq, summaryOf(checkpoint).positions);
    const outboxes = {
      get: (sink: number): OutputLog | undefined => (sink === DEAD_LETTERS ? letters : stored.outboxes.get(sink)),
      values: (): OutputLog[] => [letters, ...stored.outboxes.values()],
    };
    return { checkpoint, plans: this.schedule, input: this.input, outboxes };
  }

  private logOf(id: number): Outbox {
    return this.stored.outboxes.get(id) as Outbox;
  }
}

const plansOf = ({ stored }: PlanLog): Plan[] => stored.map(({ plan }) => plan);

/** The stored plans, with the versions that have overtaken a branch. */
class BranchSchedule implements Schedule {
  held = false;
  private readonly known = new WeakMap<Plan, Plan>();

  constructor(
    private readonly plans: PlanLog,
    private readonly id: number,
    readonly overtaken: number,
    private readonly takeover: Takeover | undefined,
  ) {}

  /** While the trunk is held for a rollback, the branch's records wait too, instead of failing. */
  get heldFrom(): number {
    const { takeover } = this;
    if (this.held || this.plans.holdsBranches || takeover?.state === 'failed') return 0;
    return takeover?.state === 'replaying' ? takeover.through + 1 : Infinity;
  }

  get heldAt(): number {
    return this.plans.heldAt;
  }

  get stored(): PlacedPlan[] {
    return this.plans.stored;
  }

  get latest(): Plan {
    return this.plans.latest;
  }

  at(seq: number): Plan {
    const plan = this.plans.at(seq);
    if (!this.known.has(plan)) this.known.set(plan, overtakenPlan(plan, plansOf(this.plans), this.id, this.overtaken));
    return this.known.get(plan) as Plan;
  }

  nextChangeAfter(seq: number): number {
    return this.plans.nextChangeAfter(seq);
  }

  flushAfter(seq: number): number[] | undefined {
    return this.plans.flushAfter(seq);
  }
}
