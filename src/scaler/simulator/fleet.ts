/** The resources of one workflow, as they boot and leave. */
import { differenceOf, offerOf, siteOf, unitsOf } from '../capacity.js';
import type { Allocation, Model, Offer, Resource } from '../contract.js';
import type { Worker } from './station.js';

export class Fleet {
  allocation: Allocation = {};
  private pools = new Map<string, Worker[]>();

  workersOf(service: string): Worker[] {
    return this.pools.get(service) ?? [];
  }

  bill(): { replicas: number; centsPerSecond: number } {
    const bill = { replicas: 0, centsPerSecond: 0 };
    for (const pool of this.pools.values()) {
      bill.replicas += pool.length;
      for (const { centsPerSecond } of pool) bill.centsPerSecond += centsPerSecond;
    }
    return bill;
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

  dropLeavers(second: number): void {
    const gone = ({ leavesAt = Infinity }: Worker): boolean => leavesAt <= second;
    for (const [service, pool] of this.pools) {
      if (!pool.some(gone)) continue;
      this.pools.set(
        service,
        pool.filter((worker) => !gone(worker)),
      );
    }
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
