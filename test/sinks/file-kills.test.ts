import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { cli, spawnCli } from '../support/cli.js';
import { duckdb } from '../support/duckdb.js';
import { ndjson } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';

const COUNT = 12_000;
const OUTPUTS = ['json/{vehicle}.ndjson', 'csv/{vehicle}.csv', 'all.csv', 'parquet/{vehicle}.parquet', 'all.parquet'];

it('holds each record once in every kind of file, through kills', async () => {
  const records = Array.from({ length: COUNT }, (_, n) => ({ vehicle: n % 20, n, [`f${n >> 12}`]: 'x'.repeat(200) }));
  const sinks = OUTPUTS.map((path, n) => [`out${n}`, { from: 'in', type: 'file', path: `out/${path}` }]);
  const workflow = { sources: { in: { type: 'file', path: 'in.ndjson' } }, sinks: Object.fromEntries(sinks) };
  const cwd = scratch({ 'w.yaml': JSON.stringify(workflow), 'in.ndjson': ndjson(records), 'out/csv/.keep': '' });
  const args = ['run', 'w.yaml', '--port', '0', '--workers', '1'];
  const csvBytes = () => statSync(join(cwd, 'out/csv/0.csv'), { throwIfNoEntry: false })?.size ?? 0;
  const isPublishing = () => readdirSync(join(cwd, 'out')).some((name) => name.includes('all.parquet'));
  for (const isDue of [() => csvBytes() > 1000, () => csvBytes() > 60_000, isPublishing]) {
    const run = spawnCli(args, { cwd });
    await run.waitFor(isDue);
    await run.kill();
  }
  expect((await cli(args, { cwd })).code).toBe(0);
  for (const path of OUTPUTS) {
    const glob = join(cwd, 'out', path.replace('{vehicle}', '*'));
    const counts = await duckdb(`select count(*)::int total, count(distinct n)::int different from '${glob}'`);
    expect([path, counts]).toEqual([path, [{ total: COUNT, different: COUNT }]]);
  }
});
