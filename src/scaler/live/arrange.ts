/** From the size of each pool to the worker of each replica. */
import { isDeepStrictEqual } from 'node:util';
import type { Layout } from '../../runtime/public/scaling.js';
import { type Damper, patienceFor } from './damper.js';
import { DECODING, type Stage } from './demand.js';
import { clamp, hostsOf, spread } from './layouts.js';
import { Placement } from './placement.js';

export function arrange(stages: Stage[], sizes: Map<string, number>, maxWorkers: number, damper: Damper): Layout {
  const placement = new Placement(stages, maxWorkers, damper);
  // The heaviest has first pick of the workers.
  for (const stage of [...stages].sort((a, b) => b.cpu - a.cpu)) {
    const threads = threadsOf(stage, sizes.get(stage.service.name), maxWorkers, damper);
    const grown = threads > placement.of(stage).length;
    placement.resize(stage, threads);
    placement.settle(stage, grown);
  }
  const pools = new Map(
    stages.map((stage) => {
      const hosts = placement.of(stage);
      const size = sizes.get(stage.service.name) ?? hosts.length;
      const same = size === stage.pool.length && isDeepStrictEqual(hosts, hostsOf(stage.pool));
      return [stage.service.name, same ? stage.pool : spread(stage.pool, hosts, size)];
    }),
  );
  const decoders = pools.get(DECODING) ?? [0];
  pools.delete(DECODING);
  return { decoders, pools: Object.fromEntries(pools) };
}

/** A replica that computes is of use only on a thread of its own. Those that wait, and decoding, go by their load. */
function threadsOf(stage: Stage, size: number | undefined, maxWorkers: number, damper: Damper): number {
  const { service, cpu, movable, waits, minReplicas } = stage;
  const max = Math.min(size ?? maxWorkers, maxWorkers);
  if (size !== undefined && !waits) return max;
  const min = Math.min(minReplicas, max);
  const current = clamp(hostsOf(stage.pool).length, min, max);
  if (stage.unmeasured) return current;
  const sizing = { current, demand: cpu, min, max, useful: movable ? Math.ceil(service.backlog) : 0 };
  return damper.size(`threads ${service.name}`, sizing, patienceFor(service.keyed));
}
