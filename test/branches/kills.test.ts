import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { readRecords, startRun } from '../support/cli.js';
import { scratch } from '../support/scratch.js';
import { expectedSlow, FILES, fixes, outage, WORKFLOW } from './support.js';

test('kills in an outage and while catching up lose and repeat no record and no dead letter', async () => {
  const folder = scratch({ ...FILES, 'fleet.json': JSON.stringify(WORKFLOW) });
  const lines = (name: string) => readRecords(join(folder, `${name}.ndjson`));
  const launch = () => startRun([join(folder, 'fleet.json')]);
  const bad = { ...fixes(folder, 0, 1)[0], vehicle: 'ghost', bad: true };
  let run = await launch();
  const send = (from: number) => run.ingest('fleet', 'in', [...fixes(folder, from, from + 2000), bad]);
  const kill = async () => {
    await run.kill();
    run = await launch();
  };
  await send(0);
  await run.waitFor(async () => (await run.status()).workflows[0].deadLetters === 1);
  const end = outage(folder);
  await send(2000);
  await kill();
  await send(4000);
  await run.waitFor(() => lines('fast').length === 6003);
  expect(lines('slow').length).toBeLessThanOrEqual(2000);
  end();
  await run.waitFor(() => lines('slow').length > 2000);
  await kill();
  await run.waitFor(() => lines('slow').length > 4000);
  await sleep(20);
  await kill();
  await run.waitFor(async () => (await run.status()).workflows[0].backlog === 0 && lines('slow').length >= 6000);
  expect(lines('slow')).toEqual(expectedSlow(6000));
  expect(lines('fast')).toHaveLength(6003);
  const { deadLetters, services } = (await run.status()).workflows[0];
  expect(deadLetters).toBe(3);
  expect(services.find(({ name }) => name === 'named')).toMatchObject({ in: 6003, out: 6000 });
});
