/** A short past of each workflow, so that charts are not empty when the page opens. */
import type { WorkflowStatus } from '../../runtime/handles.js';
import type { Sample } from './types.js';

export const SAMPLE_MS = 1000;
const KEPT = 900;
/** Counts move an epoch at a time, so a rate over one sample would jump about. */
const RATE_SAMPLES = 3;

interface Totals {
  at: number;
  arrived: number;
  passed: number;
  out: Map<string, number>;
}

const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);
const rounded = (value: number): number => Math.round(value * 10) / 10;

export class Samples {
  outRates: Record<string, number> = {};
  private readonly ring: Sample[] = [];
  private readonly totals: Totals[] = [];

  add({ sources, services, lagMs, latencyMs }: WorkflowStatus, at: number): void {
    const passed = sum(sources.map((source) => source.in));
    const arrived = passed + sum(sources.map(({ pending }) => pending));
    const out = new Map([...sources, ...services].map((node) => [node.name, node.out]));
    const [before] = this.totals;
    this.totals.push({ at, arrived, passed, out });
    if (this.totals.length > RATE_SAMPLES) this.totals.shift();
    if (!before || at <= before.at) return;

    // A recovery sets counts back to the last checkpoint.
    const rate = (now: number, then = now): number => rounded((Math.max(0, now - then) * 1000) / (at - before.at));
    this.outRates = Object.fromEntries([...out].map(([name, count]) => [name, rate(count, before.out.get(name))]));
    this.ring.push({
      at,
      input: rate(arrived, before.arrived),
      throughput: rate(passed, before.passed),
      lagMs,
      ...latencyMs,
      replicas: sum(services.map(({ replicas }) => replicas)),
    });
    if (this.ring.length > KEPT) this.ring.shift();
  }

  after(at: number): Sample[] {
    return this.ring.filter((sample) => sample.at > at);
  }
}
