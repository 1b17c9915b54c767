import { readFileSync } from 'node:fs';
import { expect } from 'vitest';
import { realData } from './real-data.js';

export const burstCapture = realData('helsinki/fleet-burst-v1.capture');

/** A folder's files for a workflow that numbers each vehicle's fixes into out.ndjson. */
export const countingFiles = (source: object, replicas: number) => ({
  'workflow.yaml': JSON.stringify({
    name: 'burst',
    sources: { in: { ...source, profile: 'hfp' } },
    services: { count: { from: ['in'], module: './count.ts', replicas } },
    sinks: { out: { from: ['count'], type: 'file', path: 'out.ndjson' } },
  }),
  'count.ts': `
    import { defineService, keyedScan } from 'contraflow';
    export default defineService({
      version: '1',
      key: (fix) => fix.vehicle,
      pipeline: (fixes$) => fixes$.pipe(keyedScan('count', ({ n }, fix) => ({ ...fix, n: n + 1 }), () => ({ n: 0 }))),
    });`,
});

/** Compares results with a count made straight from the capture's text. */
export function expectBurstCounts(results: { vehicle: string; time: number; n: number }[]) {
  const counts = new Map<string, number>();
  const expected = [];
  for (const line of readFileSync(burstCapture, 'utf8').trimEnd().split('\n')) {
    const vehicle = line.split(' ')[1].split('/').slice(6, 8).join('/');
    counts.set(vehicle, (counts.get(vehicle) ?? 0) + 1);
    expected.push({
      vehicle,
      time: Date.parse(JSON.parse(line.slice(line.indexOf('{'))).VP.tst),
      n: counts.get(vehicle),
    });
  }
  expect([expected.length, counts.size]).toEqual([5000, 1460]);
  expect(results.map(({ vehicle, time, n }) => ({ vehicle, time, n }))).toEqual(expected);
}
