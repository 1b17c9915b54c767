/**
 * Starts and stops nodes through the sites' providers. A request for a node goes from starting to up to stopped, and
 * each step is stored before a provider is called, so that the next leader knows of every node.
 */

import { randomBytes } from 'node:crypto';
import { messageOf } from '../../base/errors.js';
import type { Logger } from '../../telemetry/logger.js';
import type { ProviderSpec, SiteSpec } from '../../workflow/spec.js';
import type { NodeReport } from '../peers.js';
import { KubernetesProvider } from './kubernetes.js';
import { availableAt, type Inventory, type Machine, machineOf } from './machines.js';
import type { CountingProvider, Provider, ProviderContext } from './providers.js';
import { CommandProvider, ProcessProvider } from './providers.js';
import { isWanted, type NodeRequest, type ScalingStore } from './scaling-store.js';

/** On top of the silence after which a node is no longer heard. */
const LOST_MS = 3000;
const DRAIN_MS = 60_000;
const DEFAULT_TIMEOUT_MS = 120_000;
/** For so long a failure counts against its site, and a node that comes up after all is sent away. */
const REMEMBER_MS = 3_600_000;
const RETRY_MS = 10_000;
const STOP_TRIES = 5;

/** A call to a provider. Nothing waits for one. */
interface Call {
  endedAt?: number;
  problem?: string;
}

/** A node makes one each time that it takes the lead. Its clocks start then, so the nodes' clocks need not agree. */
export class Provisioner {
  /** Once the lead has passed on, no more calls are begun. */
  closed = false;
  private adopted = false;
  private readonly phases = new Map<string, { phase: string; since: number }>();
  /** The last call for each node, and for each site whose provider counts. */
  private readonly starts = new Map<string, Call>();
  private readonly stops = new Map<string, { call: Call; tries: number }>();
  private readonly scalings = new Map<string, { call: Call; count: number }>();

  constructor(
    private readonly store: ScalingStore,
    private readonly providers: Providers,
    private readonly log: Logger,
    /** Writes to the history. */
    private readonly note: (summary: string, reason: string) => void,
  ) {}

  async request(machine: Machine): Promise<string> {
    const { site } = machine;
    const name = await this.enter(machine, 'starting');
    const provider = this.providers.get(site);
    if (!this.closed && provider && 'start' in provider) {
      const call = this.begin(() => provider.start(name), { site, name }, 'A node could not be started');
      this.starts.set(name, call);
    }
    return name;
  }

  async release(name: string): Promise<void> {
    const request = this.store.request(name);
    if (request) await this.store.save({ ...request, state: 'stopping' });
  }

  async review(nodes: NodeReport[], sites: Record<string, SiteSpec>): Promise<void> {
    const { store } = this;
    if (!this.adopted) await this.adopt(nodes, sites);
    for (const name of this.phases.keys()) if (!store.request(name)) this.phases.delete(name);
    for (const request of store.requests) {
      const heard = this.hears(request, nodes);
      const next = this.advance(request, heard, this.msIn(request, heard), sites[request.site]?.boot ?? 0);
      if (next !== request) await (next ? store.save(next) : store.forget(request.name));
    }
  }

  /** Tells the providers that count how many nodes are wanted. */
  sendCounts(): void {
    for (const [site, provider] of this.providers) {
      if (this.closed || !('scaleTo' in provider)) continue;
      const [count, last] = [this.wantedAt(site).length, this.scalings.get(site)];
      if (last && (isOpen(last.call) || (last.count === count && !isDue(last.call)))) continue;
      const call = this.begin(() => provider.scaleTo(count), { site, count }, 'The number of nodes could not be set');
      this.scalings.set(site, { call, count });
    }
  }

  /** `undefined` forgets it. */
  private advance(request: NodeRequest, heard: boolean, ms: number, bootMs: number): NodeRequest | undefined {
    const { providers, note } = this;
    const { name, site, state } = request;
    if (state === 'starting') {
      if (heard) return { ...request, state: 'up' };
      const limitMs = bootMs + (providers.get(site)?.spec.timeout ?? DEFAULT_TIMEOUT_MS);
      const call = this.starts.get(name) ?? this.scalings.get(site)?.call;
      const problem = call?.problem ?? (ms > limitMs && `it was not up within ${limitMs / 1000} s`);
      if (!problem) return request;
      note(`gives up on ${name}, which is failure ${this.store.failuresAt(site).length + 1} at ${site}`, problem);
      return { ...request, state: 'stopping', failedAt: Date.now() };
    }
    if (state === 'up') {
      if (heard || ms < LOST_MS) return request;
      // A provider that counts brings its own nodes back.
      if (countingAt(providers, site)) return { ...request, state: 'starting' };
      note(`has lost ${name} at ${site}`, 'It is no longer heard.');
      return { ...request, state: 'stopping' };
    }
    if (state === 'stopping') {
      if ((heard && ms < DRAIN_MS) || !this.stopped(site, name)) return request;
      return { ...request, state: 'stopped' };
    }
    return ms > REMEMBER_MS && !heard ? undefined : request;
  }

  /** Ask until it says yes. With no provider for the site in this node's file, that is left to a later leader. */
  private stopped(site: string, name: string): boolean {
    const provider = this.providers.get(site);
    const { call: last, tries = 0 } = this.stops.get(name) ?? {};
    if (this.closed || !provider || isOpen(this.starts.get(name)) || isOpen(last)) return false;
    if (!('stop' in provider)) return true;
    if (last && (last.problem === undefined || tries >= STOP_TRIES)) {
      if (last.problem) this.log.error({ site, name }, 'Its machine may still run and cost money: stop it by hand');
      this.starts.delete(name);
      this.stops.delete(name);
      return true;
    }
    if (last && !isDue(last)) return false;
    const call = this.begin(() => provider.stop(name), { site, name }, 'A node could not be stopped');
    this.stops.set(name, { call, tries: tries + 1 });
    return false;
  }

  private begin(work: () => Promise<void>, fields: Record<string, unknown>, complaint: string): Call {
    const call: Call = {};
    void Promise.resolve()
      .then(work)
      .catch((error) => {
        call.problem = messageOf(error);
        if (!this.closed) this.log.warn({ ...fields, problem: call.problem }, complaint);
      })
      .finally(() => Object.assign(call, { endedAt: performance.now() }));
    return call;
  }

  private hears({ name, site }: NodeRequest, nodes: NodeReport[]): boolean {
    if (!countingAt(this.providers, site)) return nodes.some((node) => node.name === name);
    const rank = this.wantedAt(site).findIndex((request) => request.name === name);
    return rank >= 0 && rank < this.ownedAt(site, nodes).length;
  }

  /** Nodes that a provider counts may be older than the stored requests. They are released like any others. */
  private async adopt(nodes: NodeReport[], sites: Record<string, SiteSpec>): Promise<void> {
    for (const [site, declared] of Object.entries(sites)) {
      const spec = this.providers.get(site)?.spec;
      const unlisted = this.ownedAt(site, nodes).slice(this.wantedAt(site).length);
      if (spec) for (const _ of unlisted) await this.enter(machineOf(site, spec, declared), 'up');
    }
    this.adopted = true;
  }

  private async enter(machine: Machine, state: NodeRequest['state']): Promise<string> {
    const name = `${machine.site}-${randomBytes(3).toString('hex')}`;
    await this.store.save({ ...machine, name, state, askedAt: Date.now() });
    return name;
  }

  private ownedAt(site: string, nodes: NodeReport[]): NodeReport[] {
    const provider = countingAt(this.providers, site);
    return nodes.filter((node) => node.site === site && !node.leaving && provider?.owns(node.name));
  }

  private wantedAt(site: string): NodeRequest[] {
    return this.store.requests.filter((request) => request.site === site && isWanted(request));
  }

  private msIn({ name, state }: NodeRequest, heard: boolean): number {
    const [phase, now] = [`${state} ${heard}`, performance.now()];
    const known = this.phases.get(name);
    if (known?.phase === phase) return now - known.since;
    this.phases.set(name, { phase, since: now });
    return 0;
  }
}

const isOpen = (call: Call | undefined): boolean => call !== undefined && call.endedAt === undefined;

/** It failed, long enough ago to try again. */
function isDue({ problem, endedAt = Infinity }: Call): boolean {
  return problem !== undefined && performance.now() - endedAt >= RETRY_MS;
}

/** By site. They come from this node's own file, so nothing read from Kafka ever names a command. */
export type Providers = Map<string, Provider>;

function countingAt(providers: Providers, site: string): CountingProvider | undefined {
  const provider = providers.get(site);
  return provider && 'scaleTo' in provider ? provider : undefined;
}

export function inventoryOf(
  store: ScalingStore,
  providers: Providers,
  sites: Record<string, SiteSpec>,
  nodes: NodeReport[],
  partitions: number,
): Inventory {
  const fixed = nodes.filter(
    ({ name, site, leaving }) => !leaving && !store.request(name) && !countingAt(providers, site)?.owns(name),
  );
  const requested = store.requests.filter(isWanted).map((request) => {
    // Once it runs, a node's own word counts.
    const { slots, maxWorkers, price, pinnedOnly } = nodes.find(({ name }) => name === request.name) ?? request;
    return { name: request.name, site: request.site, slots, maxWorkers, price, pinnedOnly };
  });
  const available = Object.entries(sites).flatMap(([site, declared]) => {
    const spec = providers.get(site)?.spec;
    if (!spec || store.isBackingOff(site, Date.now())) return [];
    return availableAt(machineOf(site, spec, declared), declared, [...fixed, ...requested], partitions);
  });
  const failures = Object.fromEntries(Object.keys(sites).map((site) => [site, store.failuresAt(site).length]));
  return { partitions, fixed, requested, available, failures };
}

/** It contacts nothing: a provider connects at its first call. */
export function openProvider(spec: ProviderSpec, context: ProviderContext): Provider {
  switch (spec.type) {
    case 'process':
      return new ProcessProvider(spec, context);
    case 'command':
      return new CommandProvider(spec, context);
    case 'kubernetes':
      return new KubernetesProvider(spec, context);
  }
}
