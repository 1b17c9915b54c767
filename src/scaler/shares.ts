/** How workflows divide workers or a site's slots when there are too few: weighted max-min fairness, in whole units. */

export interface Demand {
  /** Its weight: at 2 it gets twice as much as one at 1, if both want more than that. */
  priority: number;
  wanted: number;
  /** What it gets even if that overdraws the capacity, as far as it wants it. Left out: 1. */
  least?: number;
  /** What it has now. It wins a tie, so that a unit does not move for nothing. */
  held?: number;
}

/** What each demand gets, in their order. None gets more than it wants, and nothing is left while one wants more. */
export function divide(capacity: number, demands: Demand[]): number[] {
  const wants = demands.map(({ wanted }) => Math.max(0, Math.ceil(wanted)));
  if (sum(wants) <= capacity) return wants;
  const shares = demands.map(({ least = 1 }, at) => Math.min(least, wants[at]));
  // Measured at the middle of the next unit, which favours neither large priorities nor small ones.
  const level = (at: number): number => (shares[at] + 0.5) / demands[at].priority;
  const holdsNext = (at: number): number => Number(shares[at] < (demands[at].held ?? 0));
  for (let left = Math.floor(capacity) - sum(shares); left > 0; left--) {
    const [next] = [...shares.keys()]
      .filter((at) => shares[at] < wants[at])
      .sort((a, b) => level(a) - level(b) || holdsNext(b) - holdsNext(a));
    shares[next]++;
  }
  return shares;
}

/** The most that the demand at `index` could get, however much it wanted. */
export function ceilingOf(capacity: number, demands: Demand[], index: number): number {
  if (capacity === Infinity) return Infinity;
  const wanted = Math.max(capacity, demands[index].least ?? 1);
  return divide(capacity, demands.with(index, { ...demands[index], wanted }))[index];
}

function sum(numbers: number[]): number {
  return numbers.reduce((total, number) => total + number, 0);
}
