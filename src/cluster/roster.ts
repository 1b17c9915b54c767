/** Starts and stops a node's duties as Kafka's assignment and the plan change. */
import type { IntakeStatus } from '../runtime/io/intake.js';
import type { Plan } from '../workflow/plan.js';
import type { NodeContext } from './context.js';
import { Duty, type Shift } from './duty.js';
import { runCourier, sinksIn } from './edge/courier.js';
import { runReader, sourcesIn } from './edge/reader.js';
import { Membership } from './membership.js';
import { ANYWHERE, cutIntoStages, taskName, tasksOf } from './stages.js';
import { runTask } from './tasks/task.js';
import type { Workers } from './workers.js';

const TASK = 'task ';
const READER = 'reader of ';
const LEADER = 'sequencer';
const DRAIN_MS = 20_000;

type Work = (shift: Shift) => Promise<void>;

export class Roster {
  readonly sources: Record<number, IntakeStatus> = {};
  readonly sinkProblems: Record<number, string> = {};
  private memberships: Membership[] = [];
  private readonly duties = new Map<string, Duty>();
  private readonly endings = new Map<string, Promise<void>>();
  private closed = false;

  /** `lead` is the work of whoever has partition 0 of the zone that every node may join. */
  constructor(
    private readonly context: NodeContext,
    private readonly workers: Workers,
    private readonly lead: Work,
    private readonly changed: () => void,
  ) {}

  static zonesOf({ site, pinnedOnly }: NodeContext['identity']): string[] {
    return pinnedOnly ? [site] : [site, ANYWHERE];
  }

  get tasks(): string[] {
    return [...this.duties.keys()]
      .filter((name) => name.startsWith(TASK))
      .map((name) => name.slice(TASK.length))
      .sort();
  }

  get leads(): boolean {
    return this.duties.has(LEADER);
  }

  get problems(): string[] {
    return [...this.duties.values()].flatMap(({ name, problem }) => (problem ? [`${name}: ${problem}`] : []));
  }

  async join(): Promise<void> {
    for (const zone of Roster.zonesOf(this.context.identity)) {
      this.memberships.push(await Membership.join(this.context, zone, () => this.review()));
    }
  }

  review(): void {
    if (this.closed) return;
    const { changed, log } = this.context;
    const wanted = this.wanted();
    const lost = [...this.duties.keys()].filter((name) => !wanted.has(name));
    const gained = [...wanted].filter(([name]) => !this.duties.has(name));
    // Its new holder fences it at once, so there is nothing to finish.
    for (const name of lost) void this.end(name, 0);
    for (const [name, work] of gained)
      this.duties.set(name, new Duty(name, work, changed, log, this.endings.get(name)));
    if (lost.length + gained.length === 0) return;
    log.info({ tasks: this.tasks.join(' ') || 'none', leads: this.leads }, "This node's work has changed");
    this.changed();
  }

  /** Finishes and commits what it has begun, and only then lets Kafka give its work to others. */
  async leave(): Promise<void> {
    this.closed = true;
    const names = [...this.duties.keys()];
    await Promise.all(names.filter((name) => name.startsWith(READER)).map((name) => this.end(name, DRAIN_MS)));
    await Promise.all([...names.map((name) => this.end(name, DRAIN_MS)), ...this.endings.values()]);
    await Promise.allSettled(this.memberships.splice(0).map((membership) => membership.leave()));
  }

  private async end(name: string, graceMs: number): Promise<void> {
    const ending = this.duties.get(name)?.stop(graceMs);
    if (!ending) return;
    this.duties.delete(name);
    this.endings.set(name, ending);
    await ending;
    if (this.endings.get(name) === ending) this.endings.delete(name);
  }

  private wanted(): Map<string, Work> {
    const { context, workers } = this;
    const running = context.runningPlan();
    const plans = context.control.plans
      .map(({ plan }) => plan)
      .filter(({ revision }) => revision >= (running?.revision ?? 0));
    const tasks = new Set(
      plans.flatMap((plan: Plan) => tasksOf(cutIntoStages(plan, context.spec.partitions).values())),
    );
    const wanted = new Map<string, Work>();
    for (const { zone, partitions } of this.memberships) {
      for (const partition of partitions.filter((at) => tasks.has(taskName(zone, at)))) {
        wanted.set(TASK + taskName(zone, partition), (shift) => runTask(context, workers, zone, partition, shift));
      }
      if (!partitions.includes(0)) continue;
      if (zone === ANYWHERE) wanted.set(LEADER, this.lead);
      if (!running) continue;
      if (sourcesIn(running, zone).length > 0)
        wanted.set(READER + zone, (shift) => runReader(context, zone, this.sources, shift));
      for (const sink of sinksIn(context, running, zone)) {
        wanted.set(`delivery ${sink.id} to ${sink.name}`, (shift) =>
          runCourier(context, sink, this.sinkProblems, shift),
        );
      }
    }
    return wanted;
  }
}
