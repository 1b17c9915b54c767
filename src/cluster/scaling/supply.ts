import type { ProviderSpec, SiteSpec } from '../../workflow/spec.js';
import { type Machine, total } from './shares.js';

/** The nodes that a cluster has, and those that it could get. */
export interface Supply {
  partitions: number;
  /** Started by hand. */
  fixed: Machine[];
  /** Asked of a provider, oldest first. */
  hired: Machine[];
  /** What the providers could add within their sites' slots. They have no names yet. */
  spare: Machine[];
  failures: Record<string, number>;
}

export function machineOf(site: string, provider: ProviderSpec, { price }: SiteSpec): Machine {
  const { slots } = provider;
  return {
    name: '',
    site,
    slots,
    maxWorkers: provider.type === 'process' ? provider.workers : slots,
    price: slots * price,
  };
}

/** `kind` is each node that the site's provider makes. */
export function spareAt(
  kind: Machine,
  { slots = Infinity }: SiteSpec,
  present: Machine[],
  partitions: number,
): Machine[] {
  const there = present.filter(({ site }) => site === kind.site);
  const fitting = Math.floor((slots - total(there, (machine) => machine.slots)) / kind.slots);
  return Array.from({ length: Math.max(0, Math.min(fitting, partitions - there.length)) }, () => ({ ...kind }));
}
