import { setTimeout as sleep } from 'node:timers/promises';
import type { Replay } from '../../src/runtime/public/handles.js';

/** Sums the `n` of each value of that field, times the param `scale`. */
export const summer = (field: string, version = 1) => `
import { defineService, keyedScan } from 'contraflow';
export default defineService({
  version: '${version}',
  key: (fix) => fix.${field},
  pipeline: (fixes$, { params }) =>
    fixes$.pipe(keyedScan('sum', (total, fix) => ({ ${field}: fix.${field}, sum: total.sum + fix.n * (params.scale ?? 1) }), () => ({ sum: 0 }))),
});`;

export const fixes = (count: number, from = 0) =>
  Array.from({ length: count }, (_, at) => ({ vehicle: `v${(from + at) % 3}`, route: `r${(from + at) % 2}` }));

/** What `counter` makes of these: each has the number of its vehicle's fixes so far. */
export function numbered<Fix extends { vehicle: string }>(all: Fix[]) {
  const counts = {};
  return all.map((fix) => {
    counts[fix.vehicle] = (counts[fix.vehicle] ?? 0) + 1;
    return { ...fix, n: counts[fix.vehicle] as number };
  });
}

/** What `summer` makes of these. */
export function summed(all: { n: number }[], field: string, scale = 1, sums = {}) {
  return all.map((fix) => {
    sums[fix[field]] = (sums[fix[field]] ?? 0) + fix.n * scale;
    return { [field]: fix[field], sum: sums[fix[field]] };
  });
}

export const chain = (storage = {}) => ({
  storage,
  sources: { in: { type: 'http' } },
  services: { count: { from: ['in'], module: './count.ts' }, sum: { from: ['count'], module: './sum.ts' } },
  sinks: { out: { from: ['sum'], type: 'file', path: 'out.ndjson' } },
});

export const CHAIN_FILES = { 'sum.ts': summer('vehicle'), 'by-route.ts': summer('route', 2) };

export async function readAll(starting: Promise<Replay>) {
  const records = [];
  for await (const update of await starting) {
    for (const record of update.records) records.push(record);
    if (update.summary) return { records, values: records.map(({ value }) => value), summary: update.summary };
  }
  throw new Error('The replay gave no summary');
}

/** A time after every message so far, and before any that follows. */
export async function between() {
  await sleep(3);
  const time = Date.now();
  await sleep(3);
  return time;
}
