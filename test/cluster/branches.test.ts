import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { expectedSlow, FILES, fixes, outage, WORKFLOW } from '../branches/support.js';
import { readRecords } from '../support/cli.js';
import { setRows, TABLE_FILES, tableWorkflow } from '../tables/rows-file.js';
import { balanced, clusterProject, statusOf, succeeds } from './support/cluster.js';

test('a stuck branch holds up no sibling and no change, through a kill, and a mended version takes over', async () => {
  const project = clusterProject({ ...WORKFLOW, cluster: { partitions: 2 } }, FILES);
  const { folder } = project;
  const lines = (name: string) => readRecords(join(folder, `${name}.ndjson`));
  let node = await project.start('a');
  await balanced(node, 1);
  const pass = async (from: number, to: number) => {
    await node.ingest('fleet', 'in', fixes(folder, from, to));
    await node.waitFor(() => lines('fast').length >= to);
  };
  await pass(0, 100);
  await node.waitFor(() => lines('slow').length === 100);

  outage(folder);
  await pass(100, 300);
  const branch = async () => (await statusOf(node)).branches[0];
  await node.waitFor(async () => (await branch()).cause === 'failing-calls');
  expect(await branch()).toMatchObject({
    name: 'named',
    backlog: 200,
    problem: expect.stringContaining('ECONNREFUSED'),
  });
  await node.waitFor(() => /"branch":"named".*A branch is behind/.test(node.output.stderr));
  await succeeds(node, 'deploy', 'count', 'count-2.ts');
  await pass(300, 400);

  await node.kill();
  node = await project.start('a');
  await balanced(node, 1);
  await pass(400, 500);
  expect(lines('slow')).toHaveLength(100);
  await succeeds(node, 'deploy', 'named', 'named-2.ts');
  await pass(500, 600);
  await node.waitFor(() => lines('slow').length >= 600);
  expect(lines('slow')).toEqual(expectedSlow(600, (at) => [at < 100 ? 1 : 2, at < 300 ? 1 : 2]));
  await node.waitFor(async () => (await statusOf(node)).backlog === 0);
  expect(await statusOf(node)).toMatchObject({ deadLetters: 0, branches: [{ revision: 3 }] });
});

test('every node sees a row change at one position, and a branch that is behind sees the rows of its time', async () => {
  const project = clusterProject({ ...tableWorkflow(), cluster: { partitions: 2 } }, TABLE_FILES);
  const { folder } = project;
  const plates = (name: string) => readRecords(join(folder, `${name}.ndjson`)).map(({ plate }) => plate);
  // Over a megabyte, so that a version is several messages.
  const others = Array.from({ length: 30_000 }, (_, id) => ({ id: `other-${id}`, plate: `plate-${id}` }));
  const [a] = await Promise.all([project.start('a'), project.start('b')]);
  await balanced(a, 2);
  const down = join(folder, 'down');
  writeFileSync(down, '');
  const send = () => a.ingest('fleet', 'in', Array(4).fill({ vehicle: 7, down }));
  await send();
  for (const plate of 'ABC') {
    setRows(folder, [{ id: 7, plate }, ...others]);
    await a.waitFor(async () => (await send().then(() => plates('out'))).includes(plate));
  }
  await a.waitFor(async () => plates('out').length === (await statusOf(a)).sources[0].in);
  expect(plates('out').join('')).toMatch(/^A+B+C+$/);
  expect(await statusOf(a)).toMatchObject({ tables: [{ name: 'vans', rows: 30_001, version: 3 }] });
  rmSync(down);
  await a.waitFor(async () => (await statusOf(a)).backlog === 0 && plates('slow').length === plates('out').length);
  expect(plates('slow')).toEqual(plates('out'));
});
