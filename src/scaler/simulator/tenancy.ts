/** A workflow's part of the sites' slots, divided by the same pool that divides them live. */
import { resourcesOf } from '../capacity.js';
import type { Allocation, Model, Site } from '../contract.js';
import type { Claim } from '../live/capacity-pool.js';
import { freeSlots, withOneFewer } from '../site-policy.js';

export class Tenancy {
  private readonly limited: Site[];

  constructor(
    private readonly claim: Claim,
    private readonly priority: number,
    model: Model,
  ) {
    this.limited = model.sites.filter(({ slots }) => slots !== undefined);
    this.hold(model, {});
  }

  hold({ services }: Model, allocation: Allocation): void {
    if (this.limited.length === 0) return;
    const held = Object.values(allocation).flat();
    const needed = services.flatMap(({ name, min }) => resourcesOf(allocation, name).slice(0, min));
    const sites = this.limited.map(({ name, slots }) => {
      const wanted = held.filter(({ site }) => site === name).length;
      const least = needed.filter(({ site }) => site === name).length;
      return [name, { slots, wanted, least }] as const;
    });
    this.claim.want({ priority: this.priority, workers: 1, sites: Object.fromEntries(sites) });
  }

  /** The model with the slots that this workflow could get. */
  narrowed(model: Model): Model {
    if (this.limited.length === 0) return model;
    const { slots } = this.claim.ceiling();
    const narrow = (site: Site): Site => (site.slots === undefined ? site : { ...site, slots: slots[site.name] });
    return { ...model, sites: model.sites.map(narrow) };
  }

  /** The allocation less what others have claimed, taken from its largest pools; undefined if it fits. */
  trimmed(model: Model, allocation: Allocation): Allocation | undefined {
    if (this.limited.length === 0) return undefined;
    let kept = allocation;
    for (const site of this.narrowed(model).sites) {
      while (freeSlots(site, kept) < 0) {
        const fewer = withOneFewer(model, kept, site);
        if (!fewer) break;
        kept = fewer;
      }
    }
    return kept === allocation ? undefined : kept;
  }
}
