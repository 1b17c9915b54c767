/** First and last of a run of consecutive integers. */
export type Run = [first: number, last: number];

/** A set of integers, kept as rising runs so that a million in a row take no more room than one. */
export class NumberSet {
  readonly runs: Run[] = [];

  /** The runs may come in any order, and overlap. */
  constructor(runs: Run[] = []) {
    for (const [first, last] of runs.toSorted((a, b) => a[0] - b[0])) {
      if (last < first) continue;
      const previous = this.runs.at(-1);
      if (previous && first <= previous[1] + 1) previous[1] = Math.max(previous[1], last);
      else this.runs.push([first, last]);
    }
  }

  static of(numbers: number[]): NumberSet {
    return new NumberSet(numbers.map((number) => [number, number]));
  }

  get size(): number {
    return this.runs.reduce((sum, [first, last]) => sum + last - first + 1, 0);
  }

  has(number: number): boolean {
    return this.runs[this.firstReaching(number)]?.[0] <= number;
  }

  with(runs: Run[]): NumberSet {
    return new NumberSet([...this.runs, ...runs]);
  }

  without(other: NumberSet): NumberSet {
    const left: Run[] = [];
    for (const [first, last] of this.runs) {
      let from = first;
      for (let at = other.firstReaching(first); other.runs[at]?.[0] <= last; at++) {
        left.push([from, other.runs[at][0] - 1]);
        from = other.runs[at][1] + 1;
      }
      left.push([from, last]);
    }
    return new NumberSet(left);
  }

  highest(count: number): NumberSet {
    const runs: Run[] = [];
    for (let at = this.runs.length - 1, wanted = count; at >= 0 && wanted > 0; at--) {
      const [first, last] = this.runs[at];
      runs.push([Math.max(first, last - wanted + 1), last]);
      wanted -= last - first + 1;
    }
    return new NumberSet(runs);
  }

  private firstReaching(number: number): number {
    let low = 0;
    for (let high = this.runs.length; low < high; ) {
      const middle = (low + high) >> 1;
      if (this.runs[middle][1] < number) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
