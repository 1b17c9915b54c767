/**
 * Starts and stops nodes through the sites' providers. A request for a node goes from starting to up to stopped, and
 * each step is stored before a provider is called, so that the next leader knows of every node.
 */

import { randomBytes } from 'node:crypto';
import { messageOf } from '../../base/errors.js';
import type { Logger } from '../../telemetry/logger.js';
import { declaredSites } from '../../workflow/scheduling.js';
import type { ProviderSpec, SchedulingSpec, SiteSpec } from '../../workflow/spec.js';
import type { NodeContext } from '../context.js';
import type { NodeReport } from '../peers.js';
import { CommandProvider } from '../providers/command.js';
import { KubernetesProvider } from '../providers/kubernetes.js';
import { ProcessProvider } from '../providers/process.js';
import type { CountingProvider, Provider, ProviderContext } from '../providers/provider.js';
import { availableAt, type Inventory, type Machine, machineOf } from './machines.js';
import { isWanted, type NodeRequest, type ScalingStore } from './scaling-store.js';

/** On top of the silence after which a node is no longer heard. */
const LOST_MS = 3000;
const DRAIN_MS = 60_000;
const DEFAULT_TIMEOUT_MS = 120_000;
/** For so long a failure counts against its site, and a node that comes up after all is sent away. */
const REMEMBER_MS = 3_600_000;

export interface ProvisionerParts {
  store: ScalingStore;
  providers: SiteProviders;
  log: Logger;
  /** Writes to the history. */
  note(summary: string, reason: string): void;
}

/** A node makes one each time that it takes the lead. Its clocks start then, so the nodes' clocks need not agree. */
export class Provisioner {
  readonly calls: ProviderCalls;
  private readonly phases = new Map<string, { phase: string; since: number }>();
  private adopted = false;

  constructor(private readonly parts: ProvisionerParts) {
    this.calls = new ProviderCalls(parts.providers, parts.log);
  }

  async request(machine: Machine): Promise<string> {
    const name = await this.enter(machine, 'starting');
    this.calls.start(machine.site, name);
    return name;
  }

  async release(name: string): Promise<void> {
    const request = this.parts.store.request(name);
    if (request) await this.parts.store.save({ ...request, state: 'stopping' });
  }

  async review(nodes: NodeReport[], sites: Record<string, SiteSpec>): Promise<void> {
    const { store } = this.parts;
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
    for (const site of this.parts.providers.sites) this.calls.scale(site, this.wantedAt(site).length);
  }

  /** `undefined` forgets it. */
  private advance(request: NodeRequest, heard: boolean, ms: number, bootMs: number): NodeRequest | undefined {
    const { providers, note } = this.parts;
    const { name, site, state } = request;
    if (state === 'starting') {
      if (heard) return { ...request, state: 'up' };
      const limitMs = bootMs + (providers.at(site)?.spec.timeout ?? DEFAULT_TIMEOUT_MS);
      const problem = this.calls.problemOf(site, name) ?? (ms > limitMs && `it was not up within ${limitMs / 1000} s`);
      if (!problem) return request;
      note(`gives up on ${name}, which is failure ${this.parts.store.failuresAt(site).length + 1} at ${site}`, problem);
      return { ...request, state: 'stopping', failedAt: Date.now() };
    }
    if (state === 'up') {
      if (heard || ms < LOST_MS) return request;
      // A provider that counts brings its own nodes back.
      if (providers.counting(site)) return { ...request, state: 'starting' };
      note(`has lost ${name} at ${site}`, 'It is no longer heard.');
      return { ...request, state: 'stopping' };
    }
    if (state === 'stopping') {
      if ((heard && ms < DRAIN_MS) || !this.calls.stopped(site, name)) return request;
      return { ...request, state: 'stopped' };
    }
    return ms > REMEMBER_MS && !heard ? undefined : request;
  }

  private hears({ name, site }: NodeRequest, nodes: NodeReport[]): boolean {
    if (!this.parts.providers.counting(site)) return nodes.some((node) => node.name === name);
    const rank = this.wantedAt(site).findIndex((request) => request.name === name);
    return rank >= 0 && rank < this.ownedAt(site, nodes).length;
  }

  /** Nodes that a provider counts may be older than the stored requests. They are released like any others. */
  private async adopt(nodes: NodeReport[], sites: Record<string, SiteSpec>): Promise<void> {
    for (const [site, declared] of Object.entries(sites)) {
      const spec = this.parts.providers.at(site)?.spec;
      const unlisted = this.ownedAt(site, nodes).slice(this.wantedAt(site).length);
      if (spec) for (const _ of unlisted) await this.enter(machineOf(site, spec, declared), 'up');
    }
    this.adopted = true;
  }

  private async enter(machine: Machine, state: NodeRequest['state']): Promise<string> {
    const name = `${machine.site}-${randomBytes(3).toString('hex')}`;
    await this.parts.store.save({ ...machine, name, state, askedAt: Date.now() });
    return name;
  }

  private ownedAt(site: string, nodes: NodeReport[]): NodeReport[] {
    const provider = this.parts.providers.counting(site);
    return nodes.filter((node) => node.site === site && !node.leaving && provider?.owns(node.name));
  }

  private wantedAt(site: string): NodeRequest[] {
    return this.parts.store.requests.filter((request) => request.site === site && isWanted(request));
  }

  private msIn({ name, state }: NodeRequest, heard: boolean): number {
    const [phase, now] = [`${state} ${heard}`, performance.now()];
    const known = this.phases.get(name);
    if (known?.phase === phase) return now - known.since;
    this.phases.set(name, { phase, since: now });
    return 0;
  }
}

const RETRY_MS = 10_000;
const STOP_TRIES = 5;

interface Call {
  settled: boolean;
  problem?: string;
  endedAt: number;
  tries: number;
}

/** Calls the providers in the order that their interface promises, and never waits for them. */
class ProviderCalls {
  /** Once the lead has passed on, nothing more is begun. */
  closed = false;
  private readonly starts = new Map<string, Call>();
  private readonly stops = new Map<string, Call>();
  private readonly scalings = new Map<string, { call: Call; count: number }>();

  constructor(
    private readonly providers: SiteProviders,
    private readonly log: Logger,
  ) {}

  start(site: string, name: string): void {
    const provider = this.providers.at(site)?.provider;
    if (this.closed || !provider || !('start' in provider)) return;
    this.starts.set(
      name,
      this.begin(() => provider.start(name), { site, name }, 'A node could not be started'),
    );
  }

  /** Why a node that was asked for will not come. */
  problemOf(site: string, name: string): string | undefined {
    return (this.starts.get(name) ?? this.scalings.get(site)?.call)?.problem;
  }

  /** Ask until it says yes. With no provider for the site in this node's file, that is left to a later leader. */
  stopped(site: string, name: string): boolean {
    const provider = this.providers.at(site)?.provider;
    if (this.closed || !provider || this.starts.get(name)?.settled === false) return false;
    if (!('stop' in provider)) return true;
    const last = this.stops.get(name);
    if (last?.settled && (last.problem === undefined || last.tries >= STOP_TRIES)) {
      if (last.problem) this.log.error({ site, name }, 'Its machine may still run and cost money: stop it by hand');
      this.starts.delete(name);
      return this.stops.delete(name);
    }
    if (last && !isDue(last)) return false;
    const call = this.begin(() => provider.stop(name), { site, name }, 'A node could not be stopped');
    call.tries += last?.tries ?? 0;
    this.stops.set(name, call);
    return false;
  }

  scale(site: string, count: number): void {
    const provider = this.providers.counting(site);
    const last = this.scalings.get(site);
    if (this.closed || !provider || last?.call.settled === false) return;
    if (last?.count === count && !isDue(last.call)) return;
    const call = this.begin(() => provider.scaleTo(count), { site, count }, 'The number of nodes could not be set');
    this.scalings.set(site, { call, count });
  }

  private begin(work: () => Promise<void>, fields: Record<string, unknown>, complaint: string): Call {
    const call: Call = { settled: false, endedAt: Infinity, tries: 1 };
    void Promise.resolve()
      .then(work)
      .catch((error) => {
        call.problem = messageOf(error);
        if (!this.closed) this.log.warn({ ...fields, problem: call.problem }, complaint);
      })
      .finally(() => Object.assign(call, { settled: true, endedAt: performance.now() }));
    return call;
  }
}

/** It failed, long enough ago to try again. */
function isDue({ problem, endedAt }: Call): boolean {
  return problem !== undefined && performance.now() - endedAt >= RETRY_MS;
}

export type NodePaths = Pick<ProviderContext, 'workflowFile' | 'dataDir'>;

/** The providers in this node's own file. Nothing read from Kafka ever names a command. */
export class SiteProviders {
  private readonly opened = new Map<string, { spec: ProviderSpec; provider: Provider }>();

  constructor(
    private readonly context: NodeContext,
    private readonly store: ScalingStore,
    paths: NodePaths,
  ) {
    for (const [site, spec] of Object.entries(context.spec.providers ?? {})) {
      const provider = openProvider(spec, { ...paths, site, log: context.log.child({ site }) });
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

  inventory(scheduling: SchedulingSpec, nodes: NodeReport[]): Inventory {
    const { store } = this;
    const { partitions } = this.context.spec;
    const sites = Object.entries(declaredSites(scheduling));
    const fixed = nodes.filter(
      ({ name, site, leaving }) => !leaving && !store.request(name) && !this.counting(site)?.owns(name),
    );
    const requested = store.requests.filter(isWanted).map((request) => {
      // Once it runs, a node's own word counts.
      const { slots, maxWorkers, price, pinnedOnly } = nodes.find(({ name }) => name === request.name) ?? request;
      return { name: request.name, site: request.site, slots, maxWorkers, price, pinnedOnly };
    });
    const available = sites.flatMap(([site, declared]) => {
      const spec = this.at(site)?.spec;
      if (!spec || store.isBackingOff(site, Date.now())) return [];
      return availableAt(machineOf(site, spec, declared), declared, [...fixed, ...requested], partitions);
    });
    const failures = Object.fromEntries(sites.map(([site]) => [site, store.failuresAt(site).length]));
    return { partitions, fixed, requested, available, failures };
  }

  async close(): Promise<void> {
    await Promise.allSettled([...this.opened.values()].map(({ provider }) => provider.close?.()));
  }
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
