/** A service's queue and the resources that serve it. Time is in seconds, and moves on a second at a time. */

import { ContraflowError } from '../../base/errors.js';
import type { Resource, ServiceModel, Site } from '../../workflow/scheduler-contract.js';

/** Units that travel together: one task, or a second's flow. */
export interface Batch {
  units: number;
  unitMB: number;
  site: string;
  /** When the oldest of them left its source. */
  born: number;
  /** When they can be taken. */
  at: number;
}

export interface Worker extends Resource {
  unitsPerSecond: number;
  centsPerSecond: number;
  readyAt: number;
  /** Set once it is released but still serves, while its replacement boots. */
  leavesAt?: number;
}

export interface ServiceQueue {
  /** Units that wait, travel or are being worked on. */
  readonly backlog: number;
  /** When the oldest of those left its source; Infinity with none. */
  readonly oldest: number;
  receive(batch: Batch, workers: Worker[]): void;
  /** Works through the second that starts at `second`, and answers the input that it finished, where it did so. */
  serve(second: number, service: ServiceModel, workers: Worker[]): Batch[];
}

/** Keeps a queue in order of arrival. Most batches belong at its end. */
function enqueue(queue: Batch[], batch: Batch): void {
  let index = queue.length;
  while (index > 0 && queue[index - 1].at > batch.at) index--;
  if (index === queue.length) queue.push(batch);
  else queue.splice(index, 0, batch);
}

function oldestOf(batches: Batch[]): number {
  return batches.reduce((oldest, { born }) => Math.min(oldest, born), Infinity);
}

const DUST = 1e-9;
/** A transfer longer than a second arrives in parts, up to this many. */
const MOST_PARTS = 16;

/** Input as a flow, served first in, first out at the pool's rate. A pool that spans sites takes a share at each. */
export class FluidQueue implements ServiceQueue {
  backlog = 0;
  private readonly queue: Batch[] = [];

  constructor(private readonly links: Links) {}

  get oldest(): number {
    return oldestOf(this.queue);
  }

  receive(batch: Batch, workers: Worker[]): void {
    this.backlog += batch.units;
    for (const [site, share] of sharesOf(workers, batch.site)) {
      const units = batch.units * share;
      const [first, last] = this.links.send(batch.site, site, units * batch.unitMB, batch.at);
      const parts = Math.min(MOST_PARTS, Math.max(1, Math.ceil(last - first - DUST)));
      for (let part = 0; part < parts; part++) {
        const at = first + ((last - first) * part) / parts;
        this.add({ units: units / parts, unitMB: batch.unitMB, site, born: batch.born, at });
      }
    }
  }

  serve(second: number, { unitMB }: ServiceModel, workers: Worker[]): Batch[] {
    let room = 0;
    for (const { readyAt, leavesAt = Infinity, unitsPerSecond } of workers) {
      const upFor = Math.min(second + 1, leavesAt) - Math.max(second, readyAt);
      if (upFor > 0) room += unitsPerSecond * upFor;
    }
    let [units, born, at, emptied] = [0, Infinity, second, 0];
    for (const head of this.queue) {
      if (head.at >= second + 1 - DUST || room <= DUST) break;
      const taken = head.units <= room + DUST ? head.units : room;
      head.units -= taken;
      room -= taken;
      units += taken;
      born = Math.min(born, head.born);
      at = Math.max(at, head.at);
      if (head.units === 0) emptied++;
    }
    this.queue.splice(0, emptied);
    this.backlog = this.queue.length === 0 ? 0 : this.backlog - units;
    if (units === 0) return [];
    return sharesOf(workers, '').map(([site, share]) => ({ units: units * share, unitMB, site, born, at }));
  }

  private add(batch: Batch): void {
    const last = this.queue.at(-1);
    if (last?.at !== batch.at) {
      enqueue(this.queue, batch);
      return;
    }
    last.units += batch.units;
    last.born = Math.min(last.born, batch.born);
  }
}

function sharesOf(workers: Worker[], otherwise: string): [site: string, share: number][] {
  const first = workers[0]?.site ?? otherwise;
  if (workers.every(({ site }) => site === first)) return [[first, 1]];
  const shares = new Map<string, number>();
  for (const { site } of workers) shares.set(site, (shares.get(site) ?? 0) + 1 / workers.length);
  return [...shares];
}

const MOST_TASKS = 200_000;

/** Each task is an object, so more than this would exhaust memory or patience. */
export function limitTasks(count: number): void {
  if (count <= MOST_TASKS) return;
  throw new ContraflowError('BAD_REQUEST', {
    message: `more than ${MOST_TASKS} single tasks would wait at once`,
    hint: 'Lower the load, or use a scenario file with "arrivals: fluid".',
  });
}

/** Input as single tasks. Each goes whole to the worker that is free first, which finishes it even if released. */
export class TaskQueue implements ServiceQueue {
  private readonly queue: Batch[] = [];
  /** Started tasks, with `at` the time that they end. */
  private running: Batch[] = [];
  /** For each worker, when each of its `concurrency` servers is free. */
  private readonly servers = new WeakMap<Worker, number[]>();
  /** Input short of a whole task, as from a parent that emits one record for ten. */
  private remainder = 0;

  constructor(private readonly links: Links) {}

  get backlog(): number {
    return this.queue.length + this.running.length;
  }

  get oldest(): number {
    return Math.min(oldestOf(this.queue), oldestOf(this.running));
  }

  receive(batch: Batch): void {
    limitTasks(this.queue.length + batch.units);
    for (this.remainder += batch.units; this.remainder >= 1 - 1e-9; this.remainder--) {
      enqueue(this.queue, { ...batch, units: 1 });
    }
  }

  serve(second: number, { concurrency }: ServiceModel, workers: Worker[]): Batch[] {
    const servers = workers.flatMap((worker) => {
      const freeAt = this.servers.get(worker) ?? [];
      this.servers.set(worker, freeAt);
      while (freeAt.length < concurrency) freeAt.push(worker.readyAt);
      return worker.unitsPerSecond > 0 ? freeAt.map((_time, index) => ({ worker, freeAt, index })) : [];
    });
    let started = 0;
    for (const task of this.queue) {
      let [start, chosen]: [number, (typeof servers)[number] | undefined] = [second + 1, undefined];
      for (const server of servers) {
        const could = Math.max(second, task.at, server.freeAt[server.index]);
        if (could < start && could < (server.worker.leavesAt ?? Infinity)) [start, chosen] = [could, server];
      }
      if (!chosen) break;
      const { site, unitsPerSecond } = chosen.worker;
      // A task travels while it waits, so a distant worker loses no throughput to latency.
      const [, arrives] = this.links.send(task.site, site, task.unitMB, task.at);
      const end = Math.max(start, arrives) + concurrency / unitsPerSecond;
      chosen.freeAt[chosen.index] = end;
      this.running.push({ ...task, site, at: end });
      started++;
    }
    this.queue.splice(0, started);
    const ended = ({ at }: Batch): boolean => at <= second + 1 + 1e-9;
    const finished = this.running.filter(ended).sort((a, b) => a.at - b.at);
    this.running = this.running.filter((task) => !ended(task));
    return finished;
  }
}

/** Each site has one link each way, first come first served, which all workflows share. */
export class Links {
  private readonly freeAt = new Map<string, number>();
  private readonly sites: Map<string, Site>;

  constructor(sites: Site[]) {
    this.sites = new Map(sites.map((site) => [site.name, site]));
  }

  /** When the first and the last byte arrive. The slower end sets the speed, and each end adds its latency. */
  send(from: string, to: string, megabytes: number, at: number): [first: number, last: number] {
    if (from === to) return [at, at];
    const [sender, receiver] = [this.sites.get(from), this.sites.get(to)];
    const latency = ((sender?.latencyMs ?? 0) + (receiver?.latencyMs ?? 0)) / 1000;
    const speed = Math.min(sender?.megabytesPerSecond ?? Infinity, receiver?.megabytesPerSecond ?? Infinity);
    if (speed === Infinity) return [at + latency, at + latency];
    // Transfers queue at the slower end.
    const link = speed === sender?.megabytesPerSecond ? `from ${from}` : `to ${to}`;
    const start = Math.max(at, this.freeAt.get(link) ?? 0);
    const end = start + megabytes / speed;
    this.freeAt.set(link, end);
    return [start + latency, end + latency];
  }
}
