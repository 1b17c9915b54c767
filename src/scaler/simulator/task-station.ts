import { ContraflowError } from '../../base/errors.js';
import type { ServiceModel } from '../contract.js';
import type { Links } from './links.js';
import { enqueue, oldestOf, type Parcel, type Station, type Worker } from './station.js';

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
export class TaskStation implements Station {
  private readonly queue: Parcel[] = [];
  /** Started tasks, with `at` the time that they end. */
  private running: Parcel[] = [];
  /** For each worker, when each of its `concurrency` lanes is free. */
  private readonly lanes = new WeakMap<Worker, number[]>();
  /** Input short of a whole task, as from a parent that emits one record for ten. */
  private remainder = 0;

  constructor(private readonly links: Links) {}

  get backlog(): number {
    return this.queue.length + this.running.length;
  }

  get oldest(): number {
    return Math.min(oldestOf(this.queue), oldestOf(this.running));
  }

  receive(parcel: Parcel): void {
    limitTasks(this.queue.length + parcel.units);
    for (this.remainder += parcel.units; this.remainder >= 1 - 1e-9; this.remainder--) {
      enqueue(this.queue, { ...parcel, units: 1 });
    }
  }

  serve(second: number, { concurrency }: ServiceModel, workers: Worker[]): Parcel[] {
    const lanes = workers.flatMap((worker) => {
      const freeAt = this.lanes.get(worker) ?? [];
      this.lanes.set(worker, freeAt);
      while (freeAt.length < concurrency) freeAt.push(worker.readyAt);
      return worker.unitsPerSecond > 0 ? freeAt.map((_time, index) => ({ worker, freeAt, index })) : [];
    });
    let started = 0;
    for (const task of this.queue) {
      let [start, chosen]: [number, (typeof lanes)[number] | undefined] = [second + 1, undefined];
      for (const lane of lanes) {
        const could = Math.max(second, task.at, lane.freeAt[lane.index]);
        if (could < start && could < (lane.worker.leavesAt ?? Infinity)) [start, chosen] = [could, lane];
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
    const ended = ({ at }: Parcel): boolean => at <= second + 1 + 1e-9;
    const finished = this.running.filter(ended).sort((a, b) => a.at - b.at);
    this.running = this.running.filter((task) => !ended(task));
    return finished;
  }
}
