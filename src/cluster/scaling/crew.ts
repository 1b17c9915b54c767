/** Takes each hire from starting to up to stopped. The ledger is written before a provider is called, so no node is lost track of. */
import { randomBytes } from 'node:crypto';
import type { Logger } from '../../telemetry/logger.js';
import type { SiteSpec } from '../../workflow/spec.js';
import type { NodeReport } from '../peers.js';
import type { Agency } from './agency.js';
import { Calls } from './calls.js';
import { type Hire, isWanted, type Ledger } from './ledger.js';
import type { Machine } from './shares.js';
import { machineOf } from './supply.js';

/** On top of the silence after which a node is no longer heard. */
const LOST_MS = 3000;
const DRAIN_MS = 60_000;
const DEFAULT_TIMEOUT_MS = 120_000;
/** For so long a failure counts against its site, and a node that comes up after all is sent away. */
const REMEMBER_MS = 3_600_000;

export interface CrewParts {
  ledger: Ledger;
  agency: Agency;
  log: Logger;
  /** Writes to the history. */
  note(summary: string, reason: string): void;
}

/** One for each spell as leader. Its clocks start then, so the nodes' clocks need not agree. */
export class Crew {
  readonly calls: Calls;
  private readonly phases = new Map<string, { phase: string; since: number }>();
  private adopted = false;

  constructor(private readonly parts: CrewParts) {
    this.calls = new Calls(parts.agency, parts.log);
  }

  async hire(machine: Machine): Promise<string> {
    const name = await this.enter(machine, 'starting');
    this.calls.start(machine.site, name);
    return name;
  }

  async release(name: string): Promise<void> {
    const hire = this.parts.ledger.hire(name);
    if (hire) await this.parts.ledger.save({ ...hire, state: 'stopping' });
  }

  async review(nodes: NodeReport[], sites: Record<string, SiteSpec>): Promise<void> {
    const { ledger } = this.parts;
    if (!this.adopted) await this.adopt(nodes, sites);
    for (const name of this.phases.keys()) if (!ledger.hire(name)) this.phases.delete(name);
    for (const hire of ledger.hires) {
      const heard = this.hears(hire, nodes);
      const next = this.advance(hire, heard, this.msIn(hire, heard), sites[hire.site]?.boot ?? 0);
      if (next !== hire) await (next ? ledger.save(next) : ledger.forget(hire.name));
    }
  }

  /** Tells the providers that count how many nodes are wanted. */
  tally(): void {
    for (const site of this.parts.agency.sites) this.calls.scale(site, this.wantedAt(site).length);
  }

  /** `undefined` forgets it. */
  private advance(hire: Hire, heard: boolean, ms: number, bootMs: number): Hire | undefined {
    const { agency, note } = this.parts;
    const { name, site, state } = hire;
    if (state === 'starting') {
      if (heard) return { ...hire, state: 'up' };
      const limitMs = bootMs + (agency.at(site)?.spec.timeout ?? DEFAULT_TIMEOUT_MS);
      const problem = this.calls.problemOf(site, name) ?? (ms > limitMs && `it was not up within ${limitMs / 1000} s`);
      if (!problem) return hire;
      note(
        `gives up on ${name}, which is failure ${this.parts.ledger.failuresAt(site).length + 1} at ${site}`,
        problem,
      );
      return { ...hire, state: 'stopping', failedAt: Date.now() };
    }
    if (state === 'up') {
      if (heard || ms < LOST_MS) return hire;
      // A provider that counts brings its own nodes back.
      if (agency.counting(site)) return { ...hire, state: 'starting' };
      note(`has lost ${name} at ${site}`, 'It is no longer heard.');
      return { ...hire, state: 'stopping' };
    }
    if (state === 'stopping') {
      if ((heard && ms < DRAIN_MS) || !this.calls.stopped(site, name)) return hire;
      return { ...hire, state: 'stopped' };
    }
    return ms > REMEMBER_MS && !heard ? undefined : hire;
  }

  private hears({ name, site }: Hire, nodes: NodeReport[]): boolean {
    if (!this.parts.agency.counting(site)) return nodes.some((node) => node.name === name);
    const rank = this.wantedAt(site).findIndex((hire) => hire.name === name);
    return rank >= 0 && rank < this.ownedAt(site, nodes).length;
  }

  /** Nodes that a provider counts may be older than the ledger. They are released like any others. */
  private async adopt(nodes: NodeReport[], sites: Record<string, SiteSpec>): Promise<void> {
    for (const [site, declared] of Object.entries(sites)) {
      const spec = this.parts.agency.at(site)?.spec;
      const unlisted = this.ownedAt(site, nodes).slice(this.wantedAt(site).length);
      if (spec) for (const _ of unlisted) await this.enter(machineOf(site, spec, declared), 'up');
    }
    this.adopted = true;
  }

  private async enter(machine: Machine, state: Hire['state']): Promise<string> {
    const name = `${machine.site}-${randomBytes(3).toString('hex')}`;
    await this.parts.ledger.save({ ...machine, name, state, askedAt: Date.now() });
    return name;
  }

  private ownedAt(site: string, nodes: NodeReport[]): NodeReport[] {
    const provider = this.parts.agency.counting(site);
    return nodes.filter((node) => node.site === site && !node.leaving && provider?.owns(node.name));
  }

  private wantedAt(site: string): Hire[] {
    return this.parts.ledger.hires.filter((hire) => hire.site === site && isWanted(hire));
  }

  private msIn({ name, state }: Hire, heard: boolean): number {
    const [phase, now] = [`${state} ${heard}`, performance.now()];
    const known = this.phases.get(name);
    if (known?.phase === phase) return now - known.since;
    this.phases.set(name, { phase, since: now });
    return 0;
  }
}
