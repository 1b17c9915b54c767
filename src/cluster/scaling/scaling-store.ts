/** What the scheduler has asked for. It is kept in the control table, so every node shows it and any may take the lead. */

import { type BackoffPolicy, backoffDelay } from '../../base/backoff.js';
import type { OutsideLimit } from '../../runtime/index.js';
import type { Allocation } from '../../workflow/scheduler-contract.js';
import type { Table } from '../table.js';
import type { Machine } from './machines.js';

const REQUEST_PREFIX = 'hire/';
const DESIRED_KEY = 'allocation';
const AFTER_FAILURE: BackoffPolicy = { firstMs: 10_000, longestMs: 600_000 };

/** One node asked of a provider. With a provider that names its own nodes, it stands for any one of them. */
export interface NodeRequest extends Machine {
  /** A node drains and ends when it sees its own name `stopping` or `stopped`. */
  state: 'starting' | 'up' | 'stopping' | 'stopped';
  /** Epoch milliseconds. */
  askedAt: number;
  /** When it was given up on, having never come up. */
  failedAt?: number;
}

export interface DesiredState {
  allocation: Allocation;
  /** How the scheduler fails, while it does. */
  problem?: string;
  /** By service: the most replicas that the nodes may run together, and the limit outside that was found. */
  ceilings?: Record<string, number>;
  outsideLimits?: Record<string, OutsideLimit>;
}

export const isWanted = ({ state }: NodeRequest): boolean => state === 'starting' || state === 'up';

export class ScalingStore {
  constructor(private readonly table: Table) {}

  /** Oldest first. */
  get requests(): NodeRequest[] {
    return this.table
      .list<NodeRequest>(REQUEST_PREFIX)
      .map(({ value }) => value)
      .sort((a, b) => a.askedAt - b.askedAt);
  }

  request(name: string): NodeRequest | undefined {
    return this.table.get(REQUEST_PREFIX + name);
  }

  get desired(): DesiredState | undefined {
    return this.table.get(DESIRED_KEY);
  }

  ceilingOf(service: string): number {
    return this.desired?.ceilings?.[service] ?? Infinity;
  }

  failuresAt(site: string): number[] {
    return this.requests.flatMap((request) => (request.site === site ? (request.failedAt ?? []) : []));
  }

  /** After a failure a site is asked for nothing, for twice as long each time. */
  isBackingOff(site: string, now: number): boolean {
    const failures = this.failuresAt(site);
    return now < Math.max(...failures) + backoffDelay(AFTER_FAILURE, failures.length);
  }

  save(request: NodeRequest): Promise<void> {
    return this.write(REQUEST_PREFIX + request.name, request);
  }

  forget(name: string): Promise<void> {
    return this.write(REQUEST_PREFIX + name, undefined);
  }

  decide(desired: DesiredState): Promise<void> {
    return this.write(DESIRED_KEY, desired);
  }

  private async write(key: string, value: unknown): Promise<void> {
    await this.table.put(key, value);
    await this.table.catchUp();
  }
}
