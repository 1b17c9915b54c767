import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { counter } from '../support/services.js';

/** It adds a plate, unless the file `down` is beside it. A fix that is `bad` fails for good. */
export const enricher = (version: number, downFile = 'down') => `
import { existsSync } from 'node:fs';
import { defineService, mapAsync } from 'contraflow';

export default defineService({
  version: ${version},
  trial: false,
  pipeline: (fixes$) =>
    fixes$.pipe(
      mapAsync(
        async (fix) => {
          if (existsSync(fix.folder + '/${downFile}')) throw new Error('connect ECONNREFUSED');
          if (fix.bad && !existsSync(fix.folder + '/mended')) throw new TypeError('no such van');
          return { vehicle: fix.vehicle, at: fix.at, plate: 'P-' + fix.vehicle, by: ${version} };
        },
        { concurrency: 4, retry: { delay: '20ms' } },
      ),
    ),
});`;

const windows = `
import { aggregates, defineService, tumblingWindow } from 'contraflow';

export default defineService({
  key: (fix) => fix.vehicle,
  pipeline: (fixes$) => fixes$.pipe(tumblingWindow('tens', { size: '10s', aggregate: aggregates.count() })),
});`;

export const FILES = {
  'named.ts': enricher(1),
  'named-2.ts': enricher(2, 'never'),
  'count.ts': counter(1),
  'count-2.ts': counter(2),
  'windows.ts': windows,
};

/** `alerts` is the sibling of a branch that has a counter and windows behind the service that calls. */
export const WORKFLOW = {
  sources: { in: { type: 'http', time: 'at', lateness: '1s', idleTimeout: '1h' } },
  services: {
    alerts: { from: ['in'], module: './count.ts' },
    named: { from: ['in'], module: './named.ts' },
    count: { from: ['named'], module: './count.ts' },
    tens: { from: ['named'], module: './windows.ts' },
  },
  sinks: {
    fast: { from: ['alerts'], type: 'file', path: 'fast.ndjson' },
    slow: { from: ['count'], type: 'file', path: 'slow.ndjson' },
    windows: { from: ['tens'], type: 'file', path: 'windows.ndjson' },
  },
};

const START = Date.parse('2026-01-01T00:00:00Z');
const VANS = 5;

/** Fix number `at` is from van `at % 5`, one second after the last. */
export const fixes = (folder: string, from: number, to: number) =>
  Array.from({ length: to - from }, (_, at) => ({
    vehicle: `v${(from + at) % VANS}`,
    at: START + 1000 * (from + at),
    folder,
  }));

/** What the slow sink must hold, given the versions of `named` and `count` that handle each fix. */
export const expectedSlow = (count: number, versionsOf = (_at: number) => [1, 1]) =>
  fixes('', 0, count).map(({ vehicle, at }, index) => {
    const [by, version] = versionsOf(index);
    return { vehicle, at, plate: `P-${vehicle}`, by, n: Math.floor(index / VANS) + 1, version: String(version) };
  });

export function outage(folder: string) {
  writeFileSync(join(folder, 'down'), '');
  return () => rmSync(join(folder, 'down'));
}
