/**
 * Shares the workers and site slots of one runtime among its workflows. When there are too few, they are divided by
 * weighted max-min fairness, in whole units.
 */

import type { Allocation, ServiceModel, Site } from '../workflow/scheduler-contract.js';
import { countBySite, resourcesOf, sumOf } from './capacity.js';

interface SlotRequest {
  /** The site's size as this workflow declares it. Where workflows disagree, the least counts. Left out: no limit. */
  slots?: number;
  wanted: number;
  /** What it cannot run without. Left out: 1, if it wants any. */
  least?: number;
}

/** Ask for what the load needs, not for what was last granted, or a share can never grow. */
interface CapacityRequest {
  priority: number;
  workers: number;
  /** A name means the same site in every workflow. */
  sites?: Record<string, SlotRequest>;
}

export interface Grant {
  /** At least 1. */
  workers: number;
  /** By site. */
  slots: Record<string, number>;
}

/** One workflow's part. It shrinks when others ask for theirs, so read `ceiling` at each measurement. */
export interface Claim {
  /** Replaces the last request, and answers what is granted now. */
  want(request: CapacityRequest): Grant;
  granted(): Grant;
  /** The most that it would be granted if it asked, with the others' requests as they are: a scheduler's limit. */
  ceiling(): Grant;
  leave(): void;
}

interface Member {
  request: CapacityRequest;
  grant: Grant;
}

/** What the demand at `index` gets of a capacity. */
type Share = (capacity: number, demands: Claimant[], index: number) => number;

export class CapacityPool {
  private readonly members = new Set<Member>();

  constructor(readonly workers: number) {}

  join(): Claim {
    const member: Member = { request: { priority: 1, workers: 1 }, grant: { workers: 1, slots: {} } };
    this.members.add(member);
    this.redivide();
    return {
      want: (request) => {
        member.request = structuredClone(request);
        this.redivide();
        return member.grant;
      },
      granted: () => member.grant,
      ceiling: () => (this.members.has(member) ? this.grantOf(member, ceilingOf) : member.grant),
      leave: () => {
        this.members.delete(member);
        this.redivide();
      },
    };
  }

  /** Ties go by what each holds, so no grant changes until all have been worked out. */
  private redivide(): void {
    const share: Share = (capacity, demands, at) => divide(capacity, demands)[at];
    const grants = new Map([...this.members].map((member) => [member, this.grantOf(member, share)]));
    for (const [member, grant] of grants) member.grant = grant;
  }

  private grantOf(member: Member, share: Share): Grant {
    const members = [...this.members];
    const at = members.indexOf(member);
    const forWorkers = members.map(({ request: { priority, workers }, grant }) => ({
      priority,
      wanted: Math.max(1, workers),
      held: grant.workers,
    }));
    const slots = Object.keys(member.request.sites ?? {}).map((site) => {
      const demands = members.map(({ request: { priority, sites }, grant }) => ({
        priority,
        ...(own(sites, site) ?? { wanted: 0 }),
        held: own(grant.slots, site),
      }));
      return [site, share(Math.min(...demands.map((it) => it.slots ?? Infinity)), demands, at)];
    });
    return { workers: share(this.workers, forWorkers, at), slots: Object.fromEntries(slots) };
  }
}

/** What holding an allocation asks of each site. */
export function slotsWanted(
  sites: Pick<Site, 'name' | 'slots'>[],
  services: Pick<ServiceModel, 'name' | 'min'>[],
  held: Allocation,
): Record<string, SlotRequest> {
  const all = countBySite(services.flatMap(({ name }) => resourcesOf(held, name)));
  const least = countBySite(services.flatMap(({ name, min }) => resourcesOf(held, name).slice(0, min)));
  return Object.fromEntries(
    sites.map(({ name, slots }) => [name, { slots, wanted: own(all, name) ?? 0, least: own(least, name) ?? 0 }]),
  );
}

function own<T>(table: Record<string, T> | undefined, name: string): T | undefined {
  return table && Object.hasOwn(table, name) ? table[name] : undefined;
}

interface Claimant {
  /** Its weight: at 2 it gets twice as much as one at 1, if both want more than that. */
  priority: number;
  wanted: number;
  /** What it gets even if that overdraws the capacity, as far as it wants it. Left out: 1. */
  least?: number;
  /** What it has now. It wins a tie, so that a unit does not move for nothing. */
  held?: number;
}

/** What each demand gets, in their order. None gets more than it wants, and nothing is left while one wants more. */
export function divide(capacity: number, demands: Claimant[]): number[] {
  const wants = demands.map(({ wanted }) => Math.max(0, Math.ceil(wanted)));
  if (sumOf(wants, Number) <= capacity) return wants;
  const shares = demands.map(({ least = 1 }, at) => Math.min(least, wants[at]));
  // Measured at the middle of the next unit, which favours neither large priorities nor small ones.
  const level = (at: number): number => (shares[at] + 0.5) / demands[at].priority;
  const holdsNext = (at: number): number => Number(shares[at] < (demands[at].held ?? 0));
  for (let left = Math.floor(capacity) - sumOf(shares, Number); left > 0; left--) {
    const [next] = [...shares.keys()]
      .filter((at) => shares[at] < wants[at])
      .sort((a, b) => level(a) - level(b) || holdsNext(b) - holdsNext(a));
    shares[next]++;
  }
  return shares;
}

/** The most that the demand at `index` could get, however much it wanted. */
export function ceilingOf(capacity: number, demands: Claimant[], index: number): number {
  if (capacity === Infinity) return Infinity;
  const wanted = Math.max(capacity, demands[index].least ?? 1);
  return divide(capacity, demands.with(index, { ...demands[index], wanted }))[index];
}
