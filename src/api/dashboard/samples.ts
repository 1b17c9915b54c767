/** A short past of each workflow, so that charts are not empty when the page opens. */
import type { WorkflowStatus } from '../../runtime/public/handles.js';
import type { Sample } from './types.js';

export const SAMPLE_MS = 1000;
const KEPT = 900;
/** Counts move an epoch at a time, so a rate over one sample would jump about. */
const RATE_SAMPLES = 3;
/** A window emits in bursts, so an edge's rate is taken over the first of these spans in which anything passed. */
const EDGE_SAMPLES = [10, 60];

interface Totals {
  at: number;
  arrived: number;
  passed: number;
  out: Map<string, number>;
}

const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);
const rounded = (value: number): number => Math.round(value * 100) / 100;

export class Samples {
  outRates: Record<string, number> = {};
  private readonly ring: Sample[] = [];
  private readonly totals: Totals[] = [];

  add({ sources, services, lagMs, latencyMs }: WorkflowStatus, at: number): void {
    const passed = sum(sources.map((source) => source.in));
    const arrived = passed + sum(sources.map(({ pending }) => pending));
    const out = new Map([...sources, ...services].map((node) => [node.name, node.out]));
    const { totals } = this;
    if (at <= (totals.at(-1)?.at ?? 0)) totals.length = 0;
    totals.push({ at, arrived, passed, out });
    if (totals.length > Math.max(...EDGE_SAMPLES) + 1) totals.shift();
    if (totals.length === 1) return;

    const rate = (span: number, count: (totals: Totals) => number | undefined): number => {
      const [then, now] = [totals.at(-1 - span) ?? totals[0], totals[totals.length - 1]];
      // A recovery sets counts back to the last checkpoint.
      return rounded((Math.max(0, (count(now) ?? 0) - (count(then) ?? 0)) * 1000) / (at - then.at));
    };
    const outRate = (name: string): number =>
      EDGE_SAMPLES.map((span) => rate(span, (each) => each.out.get(name))).find(Boolean) ?? 0;
    this.outRates = Object.fromEntries([...out.keys()].map((name) => [name, outRate(name)]));
    this.ring.push({
      at,
      input: rate(RATE_SAMPLES, (each) => each.arrived),
      throughput: rate(RATE_SAMPLES, (each) => each.passed),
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
