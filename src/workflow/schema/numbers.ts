/** Numbers from 0 that need not be whole, for workflow, problem and scenario files. */
import { type Schema, scalar } from './values.js';

export function number(expected: string, allows: (value: number) => boolean = () => true): Schema<number> {
  return scalar(expected, (written) => {
    const value = /^\s*\+?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*$/i.test(written) ? Number(written) : Number.NaN;
    return Number.isFinite(value) && allows(value) ? value : undefined;
  });
}

export const amount = number('a number from 0');
export const fraction = number('a number from 0 to 1', (value) => value <= 1);
export const positive = (expected = 'a number'): Schema<number> => number(`${expected} above 0`, (value) => value > 0);
