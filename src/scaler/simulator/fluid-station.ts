import type { ServiceModel } from '../contract.js';
import type { Links } from './links.js';
import { enqueue, oldestOf, type Parcel, type Station, type Worker } from './station.js';

const DUST = 1e-9;
/** A transfer longer than a second arrives in parts, up to this many. */
const MOST_PARTS = 16;

/** Input as a flow, served first in, first out at the pool's rate. A pool that spans sites takes a share at each. */
export class FluidStation implements Station {
  backlog = 0;
  private readonly queue: Parcel[] = [];

  constructor(private readonly links: Links) {}

  get oldest(): number {
    return oldestOf(this.queue);
  }

  receive(parcel: Parcel, workers: Worker[]): void {
    this.backlog += parcel.units;
    for (const [site, share] of sharesOf(workers, parcel.site)) {
      const units = parcel.units * share;
      const [first, last] = this.links.send(parcel.site, site, units * parcel.unitMB, parcel.at);
      const parts = Math.min(MOST_PARTS, Math.max(1, Math.ceil(last - first - DUST)));
      for (let part = 0; part < parts; part++) {
        const at = first + ((last - first) * part) / parts;
        this.add({ units: units / parts, unitMB: parcel.unitMB, site, born: parcel.born, at });
      }
    }
  }

  serve(second: number, { unitMB }: ServiceModel, workers: Worker[]): Parcel[] {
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

  private add(parcel: Parcel): void {
    const last = this.queue.at(-1);
    if (last?.at !== parcel.at) {
      enqueue(this.queue, parcel);
      return;
    }
    last.units += parcel.units;
    last.born = Math.min(last.born, parcel.born);
  }
}

function sharesOf(workers: Worker[], otherwise: string): [site: string, share: number][] {
  const first = workers[0]?.site ?? otherwise;
  if (workers.every(({ site }) => site === first)) return [[first, 1]];
  const shares = new Map<string, number>();
  for (const { site } of workers) shares.set(site, (shares.get(site) ?? 0) + 1 / workers.length);
  return [...shares];
}
