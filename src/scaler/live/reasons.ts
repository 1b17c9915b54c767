/** A decision in words and figures, for the log and the history. */
import { isDeepStrictEqual } from 'node:util';
import { figure } from '../../base/quantities.js';
import type { DecisionInput } from '../../runtime/public/changes.js';
import type { Layout } from '../../runtime/public/scaling.js';
import { resourcesOf } from '../capacity.js';
import type { Allocation, Resource } from '../contract.js';
import { DECODING, type Stage } from './demand.js';
import { hostsOf, poolOf } from './layouts.js';

export interface Step {
  before: Allocation;
  after: Allocation;
  layout: Layout;
  /** The workflow names its sites. */
  federated: boolean;
}

export function describe(stages: Stage[], step: Step): { summary: string[]; inputs: DecisionInput[] } {
  const summary: string[] = [];
  const inputs: DecisionInput[] = [];
  for (const { service, pool } of stages) {
    const { name, rate, backlog, cost, concurrency, selectivity } = service;
    const label = name === DECODING ? 'decoding' : name;
    const placed = name === DECODING ? step.layout.decoders : poolOf(step.layout, name);
    const [before, after] = [step.before, step.after].map((allocation) => sitesText(resourcesOf(allocation, name)));
    const changes = [
      ...(isDeepStrictEqual(pool, placed) ? [] : [moveText(pool, placed, name === DECODING)]),
      ...(step.federated && before !== after ? [`holds ${after}`] : []),
    ];
    if (changes.length === 0) continue;
    const each = cost ? ` at ${figure(cost.cpuMs + cost.waitMs * concurrency)} ms each` : '';
    const evidence = `${figure(rate)} records/s${each} with ${Math.round(backlog)} waiting`;
    summary.push(`${label} ${changes.join(' and ')} for ${evidence}`);
    inputs.push({
      service: label,
      rate: figure(rate),
      ...(cost && { msPerRecord: figure(cost.cpuMs + cost.waitMs) }),
      selectivity: figure(selectivity),
      backlog: Math.round(backlog),
      replicasBefore: pool.length,
      replicasAfter: placed.length,
    });
  }
  return { summary, inputs };
}

export function countBySite(pool: Resource[]): Record<string, number> {
  const counts = new Map<string, number>();
  for (const { site } of pool) counts.set(site, (counts.get(site) ?? 0) + 1);
  return Object.fromEntries([...counts].sort());
}

function sitesText(pool: Resource[]): string {
  return Object.entries(countBySite(pool))
    .map(([site, count]) => `${count} at ${site}`)
    .join(', ');
}

function moveText(before: number[], after: number[], decoding: boolean): string {
  const hosts = hostsOf(after).sort((a, b) => a - b);
  const place = `worker${hosts.length > 1 ? 's' : ''} ${hosts.join(', ')}`;
  if (decoding || after.length === before.length) return `moves to ${place}`;
  return `${after.length > before.length ? 'grows' : 'shrinks'} from ${before.length} to ${after.length} on ${place}`;
}
