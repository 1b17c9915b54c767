/** When each message is due. The schedule is fixed beforehand, so a slow runtime cannot slow the load. */

export type Shape = 'constant' | 'step' | 'ramp' | 'spike';

export interface Load {
  shape: Shape;
  /** Messages a second at the peak. */
  rate: number;
  /** Where a step, a ramp or a spike starts. */
  baseRate: number;
  durationMs: number;
}

export interface Schedule {
  total: number;
  /** In milliseconds from the start. */
  dueAt(serial: number): number;
}

/** Each shape is a row of equally long stretches, and each stretch has a first and a last rate. */
function stretches({ shape, rate, baseRate }: Load): [number, number][] {
  if (shape === 'ramp') return [[baseRate, rate]];
  const heights = { constant: [1], step: [0, 0.25, 0.5, 0.75, 1], spike: [0, 0, 1, 0, 0] }[shape];
  return heights.map((height) => baseRate + height * (rate - baseRate)).map((level) => [level, level]);
}

export function scheduleOf(load: Load): Schedule {
  const rates = stretches(load);
  const seconds = load.durationMs / 1000 / rates.length;
  let sum = 0;
  const parts = rates.map(([first, last], index) => {
    const before = sum;
    sum += ((first + last) / 2) * seconds;
    return { before, start: index * seconds, first, slope: (last - first) / seconds };
  });
  return {
    total: Math.max(1, Math.round(sum)),
    dueAt(serial) {
      let index = parts.length - 1;
      while (parts[index].before > serial) index--;
      const { before, start, first, slope } = parts[index];
      const count = serial - before;
      // Solves count = first * t + slope * t² / 2, in the form that also holds for a slope of 0.
      const into = count === 0 ? 0 : (2 * count) / (first + Math.sqrt(first * first + 2 * slope * count));
      return (start + into) * 1000;
    },
  };
}
