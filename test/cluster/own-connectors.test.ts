import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { readLines } from '../support/runtime.js';
import { until } from '../support/scratch.js';
import { clusterProject, succeeds } from './support/cluster.js';

const source = `
  import { readFileSync } from 'node:fs';
  import { defineSource } from 'contraflow';
  export default defineSource({
    open: () => ({
      every: '20ms',
      poll(after = '0') {
        const n = Number(after) + 1;
        return n > Number(readFileSync('limit', 'utf8')) ? { values: [] } : { values: [n], position: String(n) };
      },
    }),
  });`;

const sink = (version: number) => `
  import { appendFileSync } from 'node:fs';
  import { defineSink } from 'contraflow';
  export default defineSink({
    open: ({ token }) => ({
      write(records) {
        appendFileSync('out.ndjson', records.map((record) => JSON.stringify({ ...record, token, version: ${version} }) + '\\n').join(''));
      },
    }),
  });`;

it("runs a user's own source and sink from the cluster's plan, through an apply and a kill", async () => {
  const { folder, start } = clusterProject(
    {
      sources: { in: { type: './count.ts' } },
      sinks: { out: { from: 'in', type: './sink.ts', token: 'open-sesame' } },
    },
    { 'count.ts': source, 'sink.ts': sink(1), limit: '2' },
  );
  const upTo = (n: number) => {
    writeFileSync(join(folder, 'limit'), String(n));
    return until(() => existsSync(join(folder, 'out.ndjson')) && readLines(folder).find(({ value }) => value === n));
  };
  const first = await start('a');
  expect(await upTo(2)).toMatchObject({ version: 1, token: 'open-sesame' });

  writeFileSync(join(folder, 'sink.ts'), sink(2));
  await succeeds(first, 'apply', 'workflow.json');
  await upTo(4);
  await first.kill();

  // A node runs the plan's code, whatever its own file holds.
  writeFileSync(join(folder, 'sink.ts'), sink(3));
  await start('a');
  expect(await upTo(6)).toMatchObject({ version: 2, token: 'open-sesame' });
  expect([...new Map(readLines(folder).map(({ id, value }) => [id, value])).values()]).toEqual([1, 2, 3, 4, 5, 6]);
});
