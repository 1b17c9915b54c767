import type { Site } from '../contract.js';

/** Each site has one link each way, first come first served, which all workflows share. */
export class Links {
  private readonly freeAt = new Map<string, number>();
  private readonly sites: Map<string, Site>;

  constructor(sites: Site[]) {
    this.sites = new Map(sites.map((site) => [site.name, site]));
  }

  /** When the first and the last byte arrive. The slower end sets the speed, and each end adds its latency. */
  send(from: string, to: string, megabytes: number, at: number): [first: number, last: number] {
    if (from === to) return [at, at];
    const [sender, receiver] = [this.sites.get(from), this.sites.get(to)];
    const latency = ((sender?.latencyMs ?? 0) + (receiver?.latencyMs ?? 0)) / 1000;
    const speed = Math.min(sender?.megabytesPerSecond ?? Infinity, receiver?.megabytesPerSecond ?? Infinity);
    if (speed === Infinity) return [at + latency, at + latency];
    // Transfers queue at the slower end.
    const link = speed === sender?.megabytesPerSecond ? `from ${from}` : `to ${to}`;
    const start = Math.max(at, this.freeAt.get(link) ?? 0);
    const end = start + megabytes / speed;
    this.freeAt.set(link, end);
    return [start + latency, end + latency];
  }
}
