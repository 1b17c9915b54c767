/** The rules that every layout obeys, whichever scheduler made it. */

import { KEY_GROUPS } from '../../base/key-groups.js';
import type { Layout, ServiceShape } from '../../runtime/public/scaling.js';
import type { ReplicaRange } from '../../workflow/spec.js';
import { clamp } from '../capacity.js';

export function replicaRange({ replicas }: ServiceShape): ReplicaRange {
  const max = Math.min(replicas?.max ?? KEY_GROUPS, KEY_GROUPS);
  return { min: Math.min(replicas?.min ?? 1, max), max };
}

export function poolOf(layout: Layout | undefined, name: string): number[] {
  return layout && Object.hasOwn(layout.pools, name) ? layout.pools[name] : [];
}

export function workersOf(layout: Layout | undefined): number {
  return hostsOf([0, ...(layout?.decoders ?? []), ...Object.values(layout?.pools ?? {}).flat()]).length;
}

export function hostsOf(pool: number[]): number[] {
  return [...new Set(pool)];
}

/** `size` replicas shared evenly among `hosts`, leaving as many as it can where `pool` has them. */
export function spread(pool: number[], hosts: number[], size: number): number[] {
  const counts = new Map(hosts.map((host) => [host, 0]));
  const each = Math.floor(size / hosts.length);
  let extras = size % hosts.length;
  const claim = (host: number): boolean => {
    const count = counts.get(host);
    if (count === undefined || count > each || (count === each && extras-- <= 0)) return false;
    counts.set(host, count + 1);
    return true;
  };
  const kept = Array.from({ length: size }, (_, index) => (claim(pool[index]) ? pool[index] : undefined));
  return kept.map((host) => {
    if (host !== undefined) return host;
    const emptiest = hosts.reduce((a, b) => ((counts.get(b) ?? 0) < (counts.get(a) ?? 0) ? b : a));
    counts.set(emptiest, (counts.get(emptiest) ?? 0) + 1);
    return emptiest;
  });
}

/** The nearest layout in which each service has a pool within its range, and a stated minimum is spread out. */
export function fit(services: ServiceShape[], maxWorkers: number, layout: Layout | undefined): Layout {
  const exists = (worker: number): boolean => worker < maxWorkers;
  const pools = services.map((service): [string, number[]] => {
    const { min, max } = replicaRange(service);
    const pool = poolOf(layout, service.name);
    const size = clamp(pool.length, min, max);
    const hosts = hostsOf(pool.slice(0, size)).filter(exists);
    const fewest = Math.min(min, maxWorkers);
    if (size === pool.length && pool.every(exists) && hosts.length >= fewest) return [service.name, pool];
    for (let worker = 0; hosts.length < fewest; worker++) if (!hosts.includes(worker)) hosts.push(worker);
    return [service.name, spread(pool, hosts, size)];
  });
  const decoders = layout?.decoders.filter(exists) ?? [];
  return { decoders: decoders.length > 0 ? decoders : [0], pools: Object.fromEntries(pools) };
}
