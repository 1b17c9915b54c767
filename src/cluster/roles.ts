/** Starts and stops a node's roles as Kafka's assignment and the plan change. */

import { setTimeout as sleep } from 'node:timers/promises';
import type { Consumer } from '../kafka/session.js';
import { CALL_MS, consumerSession, reached, type Session } from '../kafka/session.js';
import type { IntakeStatus, TableReading } from '../runtime/index.js';
import { findBranch, TRUNK } from '../workflow/branches.js';
import { type Attempt, Role } from './attempt.js';
import { type NodeContext, sessionMs, zonesOf } from './context.js';
import { runDelivery, sinksIn } from './io/delivery.js';
import { runReader, sourcesIn } from './io/reader.js';
import { runLoader, tablesIn } from './io/tables.js';
import { ANYWHERE, cutIntoStages, taskName, tasksOf, zoneIn } from './stages.js';
import { runTask } from './tasks/task.js';
import type { Workers } from './tasks/workers.js';

const DRAIN_MS = 20_000;
const POLL_MS = 100;
const LEAVE_MS = 2000;

type Work = (attempt: Attempt) => Promise<void>;

/** A task has its own name besides that of its role. */
type Wanted = { work: Work } & (
  | { kind: 'task'; task: string }
  | { kind: 'sequencer' | 'reader' | 'loader' | 'delivery' }
);

export class Roles {
  readonly sources: Record<number, IntakeStatus> = {};
  /** By zone. */
  readonly tables = new Map<string, TableReading[]>();
  readonly sinkProblems: Record<number, string> = {};
  private memberships: Membership[] = [];
  private readonly held = new Map<string, Wanted & { role: Role }>();
  private readonly endings = new Map<string, Promise<void>>();
  private closed = false;

  /** `lead` is the work for each part of whoever has partition 0 of the zone that every node may join. */
  constructor(
    private readonly context: NodeContext,
    private readonly workers: Workers,
    private readonly lead: (part: number) => Work,
    private readonly changed: () => void,
  ) {}

  get tasks(): string[] {
    return [...this.held.values()].flatMap((held) => (held.kind === 'task' ? [held.task] : [])).sort();
  }

  get leads(): boolean {
    return [...this.held.values()].some(({ kind }) => kind === 'sequencer');
  }

  get problems(): string[] {
    return [...this.held].flatMap(([name, { role }]) => (role.problem ? [`${name}: ${role.problem}`] : []));
  }

  async join(): Promise<void> {
    for (const zone of zonesOf(this.context.identity)) {
      this.memberships.push(await Membership.join(this.context, zone, () => this.review()));
    }
  }

  review(): void {
    if (this.closed) return;
    const { changed, log } = this.context;
    const wanted = this.wanted();
    const lost = [...this.held.keys()].filter((name) => !wanted.has(name));
    const gained = [...wanted].filter(([name]) => !this.held.has(name));
    // Its new holder fences it at once, so there is nothing to finish.
    for (const name of lost) void this.end(name, 0);
    for (const [name, what] of gained)
      this.held.set(name, { ...what, role: new Role(name, what.work, changed, log, this.endings.get(name)) });
    if (lost.length + gained.length === 0) return;
    log.info({ tasks: this.tasks.join(' ') || 'none', leads: this.leads }, "This node's work has changed");
    this.changed();
  }

  /** Finishes and commits what it has begun, and only then lets Kafka give its work to others. */
  async leave(): Promise<void> {
    this.closed = true;
    const names = [...this.held.keys()];
    const readers = names.filter((name) => this.held.get(name)?.kind === 'reader');
    await Promise.all(readers.map((name) => this.end(name, DRAIN_MS)));
    await Promise.all([...names.map((name) => this.end(name, DRAIN_MS)), ...this.endings.values()]);
    await Promise.allSettled(this.memberships.splice(0).map((membership) => membership.leave()));
  }

  private async end(name: string, graceMs: number): Promise<void> {
    const ending = this.held.get(name)?.role.stop(graceMs);
    if (!ending) return;
    this.held.delete(name);
    this.endings.set(name, ending);
    await ending;
    if (this.endings.get(name) === ending) this.endings.delete(name);
  }

  private wanted(): Map<string, Wanted> {
    const { context, workers } = this;
    const running = context.runningPlan();
    const { control, progress, spec } = context;
    const plans = control.plans.flatMap(({ plan }) => (plan.revision >= progress.oldestRevision ? plan : []));
    // A branch's tasks start before the trunk begins it, so that they are ready when it does.
    const planned = new Set([TRUNK, ...plans.flatMap(({ branches = [] }) => branches.map(({ id }) => id))]);
    const tasks = new Set(
      [...planned].flatMap((part) =>
        plans
          .filter((plan) => plan.revision >= progress.revisionOf(part) && (part === TRUNK || findBranch(plan, part)))
          .flatMap((plan) => tasksOf(cutIntoStages(plan, spec.partitions, part).values())),
      ),
    );
    const wanted = new Map<string, Wanted>();
    for (const { zone, partitions } of this.memberships) {
      for (const place of [...planned].flatMap((part) =>
        partitions.map((partition) => ({ part, zone: zoneIn(part, zone), partition })),
      )) {
        const task = taskName(place.zone, place.partition);
        const work: Work = (attempt) => runTask(context, workers, place, attempt);
        if (tasks.has(task)) wanted.set(`task ${task}`, { kind: 'task', task, work });
      }
      // Whoever has a zone's partition 0 also runs its sources, tables and sinks.
      if (!partitions.includes(0)) continue;
      for (const part of zone === ANYWHERE ? [TRUNK, ...progress.branches] : [])
        wanted.set(part === TRUNK ? 'sequencer' : `sequencer of branch ${part}`, {
          kind: 'sequencer',
          work: this.lead(part),
        });
      if (!running) continue;
      const read: Work = (attempt) => runReader(context, zone, this.sources, attempt);
      if (sourcesIn(running, zone).length > 0) wanted.set(`reader of ${zone}`, { kind: 'reader', work: read });
      const load: Work = (attempt) => runLoader(context, zone, this.tables, attempt);
      if (tablesIn(running, zone).length > 0) wanted.set(`tables of ${zone}`, { kind: 'loader', work: load });
      for (const sink of sinksIn(context, running, zone)) {
        const work: Work = (attempt) => runDelivery(context, sink, this.sinkProblems, attempt);
        wanted.set(`delivery ${sink.id} to ${sink.name}`, { kind: 'delivery', work });
      }
    }
    return wanted;
  }
}

/** A node's place in one zone's consumer group. Kafka decides who is alive, and who has which partition. */
class Membership {
  partitions: number[] = [];
  private left = false;
  private readonly polling: Promise<void>;

  private constructor(
    readonly zone: string,
    private readonly session: Session<Consumer>,
    private readonly changed: () => void,
  ) {
    this.polling = this.poll();
  }

  static async join({ spec, topics }: NodeContext, zone: string, changed: () => void): Promise<Membership> {
    const tuned = {
      defaults: { 'session.timeout.ms': sessionMs(spec), 'heartbeat.interval.ms': 500, 'max.poll.interval.ms': 30_000 },
      needed: {
        'group.id': topics.tasks(zone),
        'partition.assignment.strategy': 'cooperative-sticky',
        'enable.auto.commit': false,
      },
    };
    const session = await reached(consumerSession(spec, tuned, CALL_MS));
    session.client.subscribe([topics.tasks(zone)]);
    return new Membership(zone, session, changed);
  }

  async leave(): Promise<void> {
    // A client that closes while it has partitions says no goodbye, and its tasks would wait out the session.
    this.session.client.unsubscribe();
    for (let ms = 0; ms < LEAVE_MS && this.session.client.assignments().length > 0; ms += POLL_MS) await sleep(POLL_MS);
    this.left = true;
    await this.polling;
    this.partitions = [];
    await this.session.close();
  }

  /** A rebalance callback would have to answer while the library closes, so the assignment is read instead. */
  private async poll(): Promise<void> {
    while (!this.left) {
      await this.session.call<unknown>((done) => this.session.client.consume(1, done)).catch(() => {});
      const now = this.session.client
        .assignments()
        .map(({ partition }) => partition)
        .sort((a, b) => a - b);
      if (String(now) !== String(this.partitions)) {
        this.partitions = now;
        this.changed();
      }
      await sleep(POLL_MS);
    }
  }
}
