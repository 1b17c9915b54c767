/** What the scheduler has asked for. It is kept in the control table, so every node shows it and any may take the lead. */
import type { OutsideLimit } from '../../runtime/public/scaling.js';
import type { Allocation } from '../../workflow/scheduler-contract.js';
import type { Table } from '../table.js';
import type { Machine } from './machines.js';

const HIRE = 'hire/';
const VERDICT = 'allocation';
const FIRST_REST_MS = 10_000;
const LONGEST_REST_MS = 600_000;

/** One node asked of a provider. With a provider that names its own nodes, it stands for any one of them. */
export interface Hire extends Machine {
  /** A node drains and ends when it sees its own name `stopping` or `stopped`. */
  state: 'starting' | 'up' | 'stopping' | 'stopped';
  /** Epoch milliseconds. */
  askedAt: number;
  /** When it was given up on, having never come up. */
  failedAt?: number;
}

export interface Verdict {
  allocation: Allocation;
  /** How the scheduler fails, while it does. */
  problem?: string;
  /** By service: the most replicas that the nodes may run together, and the limit outside that was found. */
  ceilings?: Record<string, number>;
  outsideLimits?: Record<string, OutsideLimit>;
}

export const isWanted = ({ state }: Hire): boolean => state === 'starting' || state === 'up';

export class Ledger {
  constructor(private readonly table: Table) {}

  /** Oldest first. */
  get hires(): Hire[] {
    return this.table
      .list<Hire>(HIRE)
      .map(({ value }) => value)
      .sort((a, b) => a.askedAt - b.askedAt);
  }

  hire(name: string): Hire | undefined {
    return this.table.get(HIRE + name);
  }

  get verdict(): Verdict | undefined {
    return this.table.get(VERDICT);
  }

  ceilingOf(service: string): number {
    const { ceilings = {} } = this.verdict ?? {};
    return Object.hasOwn(ceilings, service) ? ceilings[service] : Infinity;
  }

  outsideLimitOf(service: string): OutsideLimit | undefined {
    const { outsideLimits = {} } = this.verdict ?? {};
    return Object.hasOwn(outsideLimits, service) ? outsideLimits[service] : undefined;
  }

  failuresAt(site: string): number[] {
    return this.hires.flatMap((hire) => (hire.site === site ? (hire.failedAt ?? []) : []));
  }

  /** After a failure a site is asked for nothing, for twice as long each time. */
  rests(site: string, now: number): boolean {
    const failures = this.failuresAt(site);
    return now < Math.max(...failures) + Math.min(LONGEST_REST_MS, FIRST_REST_MS * 2 ** (failures.length - 1));
  }

  save(hire: Hire): Promise<void> {
    return this.write(HIRE + hire.name, hire);
  }

  forget(name: string): Promise<void> {
    return this.write(HIRE + name, undefined);
  }

  decide(verdict: Verdict): Promise<void> {
    return this.write(VERDICT, verdict);
  }

  private async write(key: string, value: unknown): Promise<void> {
    await this.table.put(key, value);
    await this.table.catchUp();
  }
}
