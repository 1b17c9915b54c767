export type Target = { atLeast: number } | { under: number };

/** Small figures, such as ratios, keep three digits. */
const format = (value: number): string =>
  value.toLocaleString('en-US', Math.abs(value) < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });

/** Prints a figure. A missed target makes the benchmark exit non-zero. */
export function report(label: string, value: number, unit: string, target?: Target): void {
  const figure = `  ${label}: ${format(value)} ${unit}`;
  if (!target) {
    console.log(figure);
    return;
  }
  const [met, bound] =
    'atLeast' in target
      ? [value >= target.atLeast, `at least ${format(target.atLeast)}`]
      : [value < target.under, `under ${format(target.under)}`];
  console.log(`${figure} (target ${bound}: ${met ? 'met' : 'MISSED'})`);
  if (!met) process.exitCode = 1;
}

export function percentile(values: number[], share: number): number {
  return values.toSorted((a, b) => a - b)[Math.floor(share * (values.length - 1))];
}
