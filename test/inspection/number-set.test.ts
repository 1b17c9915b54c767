import fc from 'fast-check';
import { expect, test } from 'vitest';
import { NumberSet } from '../../src/base/number-set.js';

const range = Array.from({ length: 42 }, (_, number) => number);
const members = (set: NumberSet) => range.filter((number) => set.has(number));

test('behaves as a plain set does, in the fewest runs', () => {
  const numbers = fc.array(fc.integer({ min: 1, max: 40 }), { maxLength: 60, size: 'max' });
  const property = fc.property(numbers, numbers, fc.nat(45), (a, b, count) => {
    const [first, second] = [NumberSet.of(a), NumberSet.of(b)];
    const sorted = range.filter((number) => a.includes(number));
    expect(first.size).toBe(sorted.length);
    expect(first.runs).toHaveLength(sorted.filter((number) => !a.includes(number - 1)).length);
    expect(members(first.with(second.runs))).toEqual(range.filter((number) => [...a, ...b].includes(number)));
    expect(members(first.without(second))).toEqual(sorted.filter((number) => !b.includes(number)));
    expect(members(first.highest(count))).toEqual(sorted.slice(Math.max(0, sorted.length - count)));
  });
  fc.assert(property, { seed: 4, numRuns: 300 });
});
