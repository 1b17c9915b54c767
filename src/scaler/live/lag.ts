import type { Measurements } from '../../runtime/public/scaling.js';
import { RateMeter } from './meters.js';
import type { Reading } from './objective.js';

const MAX_MARKS = 2000;

/** How long the oldest unfinished message has waited, from when the count of arrivals passed the count now finished. */
export class LagMeter {
  private marks: { at: number; arrived: number }[] = [];
  private readonly finished = new RateMeter();

  read({ at, sources }: Measurements): Reading {
    const total = (field: 'arrived' | 'in'): number => Object.values(sources).reduce((sum, it) => sum + it[field], 0);
    const [arrived, done] = [total('arrived'), total('in')];
    this.finished.add(at, done);
    if (arrived <= done || arrived < (this.marks.at(-1)?.arrived ?? 0)) this.marks = [];
    this.marks.push({ at, arrived });
    while (this.marks.length > 1 && this.marks[1].arrived <= done) this.marks.shift();
    if (this.marks.length > MAX_MARKS) this.marks = this.marks.filter((_, index) => index % 2 === 0);
    const [before, after] = this.marks;
    const part = after && before.arrived <= done ? (done + 1 - before.arrived) / (after.arrived - before.arrived) : 0;
    const since = before.at + part * ((after?.at ?? at) - before.at);
    return { at, lagMs: at - since, throughput: this.finished.perSecond };
  }
}
