import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { burstCapture, countingFiles, expectBurstCounts } from '../support/fleet-burst.js';
import { noRealData } from '../support/real-data.js';
import { readLines, runToEnd } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';

async function count(replicas: number, workers: number) {
  const folder = scratch(
    countingFiles({ type: 'file', path: burstCapture, format: 'capture', lateness: '5s' }, replicas),
  );
  const { services, deadLetters } = await runToEnd(folder, { workers });
  expect(deadLetters).toBe(0);
  return { service: services[0], results: readLines(folder), bytes: readFileSync(join(folder, 'out.ndjson')) };
}

describe.skipIf(noRealData)("Helsinki's fleet, read from a file", () => {
  test('is counted right, and alike to the byte on one replica and on four across two workers', async () => {
    const one = await count(1, 1);
    const four = await count(4, 2);
    expect(one.service).toMatchObject({ replicas: 1, in: 5000, out: 5000, keys: 1460 });
    expect(four.service).toMatchObject({ replicas: 4, in: 5000, out: 5000, keys: 1460 });
    expect(new Set(four.service.placement).size).toBe(2);
    expectBurstCounts(one.results);
    expect(four.bytes.equals(one.bytes)).toBe(true);
  });
});
