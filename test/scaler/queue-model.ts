import { isDeepStrictEqual } from 'node:util';
import type {
  Layout,
  Measurements,
  Notice,
  ScalingDecision,
  ServiceShape,
  WorkflowShape,
} from '../../src/runtime/public/scaling.js';
import { CapacityPool } from '../../src/scaler/capacity-pool.js';
import type { SchedulerOpener } from '../../src/scaler/live/guarded-scheduler.js';
import { LiveScaler } from '../../src/scaler/live/live-scaler.js';
import { DEFAULT_SCHEDULING } from '../../src/workflow/scheduling.js';

export interface Task extends Partial<ServiceShape> {
  name: string;
  cpuMs?: number;
  callMs?: number;
  emits?: number;
  keys?: number;
  /** How many calls the outside serves at once. The others queue there, and that counts as their time. */
  connections?: number;
  /** Calls take a random time, exponentially distributed about `callMs`. */
  random?: boolean;
}

const STEP_MS = 10;

export const createScaler = (notices: Notice[] = [], open?: SchedulerOpener) =>
  new LiveScaler(new CapacityPool(64).join(), (notice) => notices.push(notice), open);

/**
 * A chain of services behind one queue, which shares no arithmetic with the scaler. The chain moves at the pace of
 * its busiest thread or its fullest pool, and reports whole records only.
 */
export class QueueModel {
  readonly notices: Notice[] = [];
  readonly scaler = createScaler(this.notices);
  readonly decisions: ({ second: number } & ScalingDecision)[] = [];
  layout!: Layout;
  cores = 64;
  scheduling = DEFAULT_SCHEDULING;
  decodeMs = 0.003;
  /** Records left in a file, which is read up to 30,000 ahead. */
  file: number | undefined;
  private now = 0;
  private seed = 1;
  private nextArrival = 0;
  private credit = 0;
  private nextEffort = 1;
  private readonly source = { arrived: 0, in: 0, out: 0, cpuMs: 0, finite: false };
  private readonly totals: Measurements['services'] = {};

  private constructor(
    readonly tasks: Task[],
    readonly maxWorkers: number,
  ) {}

  static async of(tasks: Task[], maxWorkers = 4, scheduling = DEFAULT_SCHEDULING) {
    const model = new QueueModel(tasks, maxWorkers);
    model.scheduling = scheduling;
    model.layout = (await model.scaler.prepare(model.shape, undefined, [])).layout;
    return model;
  }

  get shape(): WorkflowShape {
    const services = this.tasks.map((task, index) => ({
      name: task.name,
      from: [this.tasks[index - 1]?.name ?? 'feed'],
      keyed: task.keyed ?? false,
      concurrency: task.concurrency ?? (task.callMs ? 1 : 0),
      replicas: task.replicas,
      codeRevision: task.codeRevision ?? 1,
    }));
    return { sources: ['feed'], services, maxWorkers: this.maxWorkers, cores: this.cores, scheduling: this.scheduling };
  }

  get backlog() {
    return this.source.arrived - this.source.in;
  }

  get finished() {
    return this.source.in;
  }

  get workers() {
    return new Set([0, ...this.layout.decoders, ...Object.values(this.layout.pools).flat()]).size;
  }

  burst(records: number) {
    this.source.arrived += records;
  }

  /** Poisson arrivals. Returns the decisions made meanwhile. */
  async run(seconds: number, perSecond = 0) {
    const from = this.decisions.length;
    for (let step = 0; step < (seconds * 1000) / STEP_MS; step++) {
      this.now += STEP_MS;
      this.arrive(perSecond);
      this.work();
      if (this.now % 500 === 0) await this.observe();
    }
    return this.decisions.slice(from);
  }

  private arrive(perSecond: number) {
    if (this.file !== undefined) {
      const read = Math.min(this.file, 30_000 - this.backlog);
      this.file -= read;
      this.burst(read);
      this.source.finite = true;
    }
    for (this.nextArrival -= (perSecond * STEP_MS) / 1000; this.nextArrival < 0; this.burst(1)) {
      this.nextArrival += this.exponential();
    }
  }

  private exponential() {
    this.seed = (this.seed * 48271) % 2147483647;
    return -Math.log(this.seed / 2147483647);
  }

  private work() {
    const threadMs = new Array(this.maxWorkers).fill(0);
    for (const worker of this.layout.decoders) threadMs[worker] += this.decodeMs / this.layout.decoders.length;
    let slowestMs = 0;
    let share = 1;
    const queueing = new Map<string, number>();
    for (const { name, cpuMs = 0.001, callMs = 0, concurrency = 1, emits = 1, connections = Infinity } of this.tasks) {
      const pool = this.layout.pools[name];
      for (const worker of pool) threadMs[worker] += (share * cpuMs) / pool.length;
      const atOnce = Math.min(pool.length * concurrency, Math.max(1, this.backlog * share));
      slowestMs = Math.max(slowestMs, (share * callMs) / Math.min(atOnce, connections));
      queueing.set(name, Math.max(1, atOnce / connections));
      share *= emits;
    }
    this.credit = this.backlog > 0 ? this.credit + STEP_MS / Math.max(slowestMs, ...threadMs) : 0;
    let { records, effort } = this.finish();
    this.source.in += records;
    this.source.out += records;
    this.source.cpuMs += records * this.decodeMs;
    for (const { name, cpuMs = 0.001, callMs = 0, concurrency = 1, emits = 1, keys = 0 } of this.tasks) {
      this.totals[name] ??= { in: 0, out: 0, cpuMs: 0, waitMs: 0, keys };
      const totals = this.totals[name];
      totals.in += records;
      totals.cpuMs += records * cpuMs;
      totals.waitMs += (records * effort * callMs * (queueing.get(name) as number)) / concurrency;
      records *= emits;
      totals.out += records;
    }
  }

  /** Spends the credit on whole records. `effort` is what they took on average, where 1 is usual. */
  private finish() {
    if (!this.tasks.some(({ random }) => random)) {
      const records = Math.min(this.backlog, Math.floor(this.credit));
      this.credit %= 1;
      return { records, effort: 1 };
    }
    let [records, spent] = [0, 0];
    for (; records < this.backlog && this.credit >= this.nextEffort; records++) {
      this.credit -= this.nextEffort;
      spent += this.nextEffort;
      this.nextEffort = this.exponential();
    }
    return { records, effort: spent / Math.max(1, records) };
  }

  private async observe() {
    const measurements = structuredClone({ at: this.now, sources: { feed: this.source }, services: this.totals });
    this.scaler.record(this.shape, measurements);
    const decision = await this.scaler.review(this.shape, this.layout);
    if (isDeepStrictEqual(decision.layout, this.layout)) return;
    this.layout = decision.layout;
    this.decisions.push({ second: this.now / 1000, ...decision });
  }
}
