import { isDeepStrictEqual } from 'node:util';
import { expect } from 'vitest';

const isLong = (value: unknown): boolean => (Array.isArray(value) || Buffer.isBuffer(value)) && value.length >= 1000;

// Vitest takes 5 µs for each byte of a buffer, and three times as long as Node for a list of records. Node's test is
// the stricter one, so only its yes counts.
expect.addEqualityTesters([(a, b) => (isLong(a) && isDeepStrictEqual(a, b) ? true : undefined)]);
