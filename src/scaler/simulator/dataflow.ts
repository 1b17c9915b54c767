/** Moves one workflow's units from its sources through its services, and measures them as the live runtime does. */

import type { Allocation, Model, Offer, Resource, SourceModel } from '../../workflow/scheduler-contract.js';
import { differenceOf, offerOf, siteOf, sumOf, unitsOf, withRates } from '../capacity.js';
import { RateMeter } from '../meters.js';
import { type Batch, FluidQueue, type Links, limitTasks, type ServiceQueue, TaskQueue, type Worker } from './queues.js';

/** A flow of units, single tasks at even intervals, or single tasks at random (Poisson). */
export type Arrivals = 'fluid' | 'even' | 'random';

/** What happened in one second. */
export interface Flow {
  /** Units that the sources gave. */
  rate: number;
  /** Units that came through the slowest branch, counted as source units. */
  throughput: number;
  backlog: number;
  /** The age of the oldest unfinished unit, at the end of the second. Objectives are judged on it. */
  lagSeconds: number;
  /** The longest time from source to finish of a unit that was finished. */
  latencySeconds: number;
}

export class Dataflow {
  private readonly queues = new Map<string, ServiceQueue>();
  private readonly meters = new Map<string, { total: number; meter: RateMeter }>();
  /** For each source, how many units' worth of its rate must pass before its next task. */
  private readonly untilNext = new Map<string, number>();

  constructor(
    private readonly arrivals: Arrivals,
    private readonly links: Links,
    private readonly random: () => number,
  ) {}

  advance(second: number, model: Model, resources: ResourcePools): Flow {
    const flow: Flow = { rate: 0, throughput: Infinity, backlog: 0, lagSeconds: 0, latencySeconds: 0 };
    const outputs = new Map<string, { batches: Batch[]; gamma: number; unitMB: number; last?: number }>();
    for (const source of model.sources) {
      const batches = this.emit(source, second);
      outputs.set(source.name, { batches, gamma: 1, unitMB: source.unitMB });
      flow.rate += this.count(model, source.name, second, batches);
    }
    const offered = sumOf(model.sources, ({ rate }) => rate);
    for (const service of model.services) {
      const [queue, workers] = [this.queueOf(service.name), resources.workersOf(service.name)];
      for (const { node, share } of service.from) {
        const parent = outputs.get(node);
        if (!parent) continue;
        if (service.rate > 0) parent.last = undefined;
        for (const { units, site, born, at } of parent.batches) {
          const passed = units * parent.gamma * share;
          if (passed > 0) queue.receive({ units: passed, unitMB: parent.unitMB, site, born, at }, workers);
        }
      }
      const batches = queue.serve(second, service, workers);
      const finished = this.count(model, service.name, second, batches);
      const last = service.rate > 0 ? (finished * offered) / service.rate : undefined;
      outputs.set(service.name, { batches, gamma: service.gamma, unitMB: service.unitMB, last });
      flow.backlog += queue.backlog;
      flow.lagSeconds = Math.max(flow.lagSeconds, second + 1 - queue.oldest);
      for (const { at, born } of batches) flow.latencySeconds = Math.max(flow.latencySeconds, at - born);
    }
    for (const { last = Infinity } of outputs.values()) flow.throughput = Math.min(flow.throughput, last);
    return flow.throughput === Infinity ? { ...flow, throughput: 0 } : flow;
  }

  /** Whether an unchanged workflow's next second is like its last, with no meter or shared link to tell otherwise. */
  repeats({ noisy, sites }: Model, earlier: Flow[]): boolean {
    if (noisy || this.arrivals !== 'fluid' || sites.some((site) => site.megabytesPerSecond)) return false;
    return earlier.slice(-2).every(({ backlog }) => backlog === 0);
  }

  /** What a scheduler would be told of a noisy model. */
  measured(model: Model): Model {
    const rateOf = (name: string): number => this.meters.get(name)?.meter.perSecond ?? 0;
    return withRates({
      ...model,
      sources: model.sources.map((source) => ({ ...source, rate: rateOf(source.name) })),
      services: model.services.map((service) => ({
        ...service,
        throughput: rateOf(service.name),
        backlog: this.queueOf(service.name).backlog,
      })),
    });
  }

  private emit({ name, rate, site, unitMB }: SourceModel, second: number): Batch[] {
    if (this.arrivals === 'fluid') return [{ units: rate, unitMB, site, born: second, at: second }];
    limitTasks(rate);
    const gap = (): number => (this.arrivals === 'even' ? 1 : -Math.log(1 - this.random()));
    const tasks: Batch[] = [];
    let next = this.untilNext.get(name) ?? (this.arrivals === 'even' ? 0 : gap());
    for (; next < rate - 1e-9; next += gap()) {
      const at = second + Math.max(0, next) / rate;
      tasks.push({ units: 1, unitMB, site, born: at, at });
    }
    this.untilNext.set(name, next - rate);
    return tasks;
  }

  private count({ noisy }: Model, node: string, second: number, batches: Batch[]): number {
    const units = batches.reduce((sum, batch) => sum + batch.units, 0);
    if (!noisy) return units;
    const track = this.meters.get(node) ?? { total: 0, meter: new RateMeter() };
    if (!this.meters.has(node)) track.meter.add(second * 1000, 0);
    this.meters.set(node, track);
    track.total += units;
    track.meter.add((second + 1) * 1000, track.total);
    return units;
  }

  private queueOf(service: string): ServiceQueue {
    let queue = this.queues.get(service);
    if (!queue) {
      queue = this.arrivals === 'fluid' ? new FluidQueue(this.links) : new TaskQueue(this.links);
      this.queues.set(service, queue);
    }
    return queue;
  }
}

/** The resources of one workflow, as they boot and leave. */
export class ResourcePools {
  allocation: Allocation = {};
  private pools = new Map<string, Worker[]>();

  workersOf(service: string): Worker[] {
    return this.pools.get(service) ?? [];
  }

  bill(): { replicas: number; centsPerSecond: number } {
    const workers = [...this.pools.values()].flat();
    return { replicas: workers.length, centsPerSecond: sumOf(workers, (worker) => worker.centsPerSecond) };
  }

  /** What is there at second 0 has booted already. */
  set(model: Model, allocation: Allocation, second: number): { bought: number; released: number; boot: number } {
    const { bought, released } = differenceOf(this.allocation, allocation);
    this.pools = new Map(model.services.map(({ name }) => [name, this.workersOf(name)]));
    let boot = 0;
    for (const { service, ...resource } of bought) {
      const { bootSeconds, centsPerSecond } = offerOf(model, resource) as Offer;
      const readyAt = second === 0 ? 0 : second + bootSeconds;
      this.workersOf(service).push({ ...resource, centsPerSecond, readyAt, unitsPerSecond: 0 });
      boot = Math.max(boot, readyAt - second);
    }
    for (const { service, ...resource } of released) this.release(model, this.workersOf(service), resource, second);
    this.allocation = allocation;
    for (const service of model.services) {
      for (const worker of this.workersOf(service.name)) {
        worker.unitsPerSecond = unitsOf(model, service, offerOf(model, worker) as Offer);
      }
    }
    return { bought: bought.length, released: released.length, boot };
  }

  dropReleased(second: number): void {
    const stays = ({ leavesAt = Infinity }: Worker): boolean => leavesAt > second;
    for (const [service, pool] of this.pools) this.pools.set(service, pool.filter(stays));
  }

  /** The newest goes first. It serves, and is paid for, until the rest have booted, unless its slot may be needed. */
  private release(model: Model, pool: Worker[], { site, offer }: Resource, second: number): void {
    const staying = pool.filter(({ leavesAt }) => leavesAt === undefined);
    const worker = staying.findLast((it) => it.site === site && it.offer === offer);
    if (!worker) return;
    const bridges = worker.readyAt <= second && siteOf(model, site)?.slots === undefined;
    worker.leavesAt = bridges ? Math.max(second, ...staying.map(({ readyAt }) => readyAt)) : second;
  }
}
