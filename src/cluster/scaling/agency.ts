import { declaredSites } from '../../workflow/scheduling.js';
import type { ProviderSpec, SchedulingSpec } from '../../workflow/spec.js';
import type { NodeContext } from '../context.js';
import type { NodeReport } from '../peers.js';
import { openProvider } from '../providers/index.js';
import type { CountingProvider, Provider, ProviderContext } from '../providers/provider.js';
import { isWanted, type Ledger } from './ledger.js';
import { machineOf, type Supply, spareAt } from './supply.js';

export type Premises = Pick<ProviderContext, 'workflowFile' | 'dataDir'>;

/** The providers in this node's own file. Nothing read from Kafka ever names a command. */
export class Agency {
  private readonly opened = new Map<string, { spec: ProviderSpec; provider: Provider }>();

  constructor(
    private readonly context: NodeContext,
    private readonly ledger: Ledger,
    premises: Premises,
  ) {
    for (const [site, spec] of Object.entries(context.spec.providers ?? {})) {
      const provider = openProvider(spec, { ...premises, site, log: context.log.child({ site }) });
      this.opened.set(site, { spec, provider });
    }
  }

  get sites(): string[] {
    return [...this.opened.keys()];
  }

  at(site: string): { spec: ProviderSpec; provider: Provider } | undefined {
    return this.opened.get(site);
  }

  counting(site: string): CountingProvider | undefined {
    const provider = this.at(site)?.provider;
    return provider && 'scaleTo' in provider ? provider : undefined;
  }

  supply(scheduling: SchedulingSpec, nodes: NodeReport[]): Supply {
    const { ledger } = this;
    const { partitions } = this.context.spec;
    const sites = Object.entries(declaredSites(scheduling));
    const fixed = nodes.filter(
      ({ name, site, leaving }) => !leaving && !ledger.hire(name) && !this.counting(site)?.owns(name),
    );
    const hired = ledger.hires.filter(isWanted).map((hire) => {
      // Once it runs, a node's own word counts.
      const { slots, maxWorkers, price, pinnedOnly } = nodes.find(({ name }) => name === hire.name) ?? hire;
      return { name: hire.name, site: hire.site, slots, maxWorkers, price, pinnedOnly };
    });
    const spare = sites.flatMap(([site, declared]) => {
      const spec = this.at(site)?.spec;
      if (!spec || ledger.rests(site, Date.now())) return [];
      return spareAt(machineOf(site, spec, declared), declared, [...fixed, ...hired], partitions);
    });
    const failures = Object.fromEntries(sites.map(([site]) => [site, ledger.failuresAt(site).length]));
    return { partitions, fixed, hired, spare, failures };
  }

  async close(): Promise<void> {
    await Promise.allSettled([...this.opened.values()].map(({ provider }) => provider.close?.()));
  }
}
