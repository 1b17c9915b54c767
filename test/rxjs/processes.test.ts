import { join } from 'node:path';
import { expect, test } from 'vitest';
import { cli, type Run, readRecords, startRun } from '../support/cli.js';
import { ndjson } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';
import { oneService } from '../support/services.js';
import { byTime, countsUpTo, DOOR_ALERTS, doorFixes, doors, fleet, groups, STATELESS_STEP } from './examples.js';

function project(source: string, files: Record<string, string>) {
  const folder = scratch({ 'workflow.yaml': oneService(source), ...files });
  const start = () => startRun([join(folder, 'workflow.yaml')], { args: ['--workers', '2'] });
  return { folder, start, output: () => readRecords(join(folder, 'out.ndjson')) };
}

async function succeeds(run: Run, ...args: string[]) {
  const { code, stdout, stderr } = await run.cli(args);
  expect(code, stderr).toBe(0);
  return stdout;
}

async function send(run: Run, records: unknown[]) {
  await run.ingest('workflow', 'in', records);
  await run.waitFor(async () => (await run.status()).workflows[0].backlog === 0);
}

test('a file gives the alerts of the doors that stay open', async () => {
  const files = { 'count.ts': doors(), 'in.ndjson': ndjson(doorFixes(0, 40)) };
  const { folder, output } = project('{ type: file, path: in.ndjson, time: time }', files);
  expect(await cli(['run', 'workflow.yaml', '--port', '0'], { cwd: folder })).toMatchObject({ code: 0 });
  expect(byTime(output())).toEqual(DOOR_ALERTS);
});

test('a live feed gives the same alerts through a swap, a rescale and a kill', async () => {
  const files = { 'count.ts': doors(), 'v2.ts': doors(STATELESS_STEP) };
  const { start, output } = project('{ type: http, time: time }', files);
  const first = await start();
  await send(first, doorFixes(0, 5));
  expect(await succeeds(first, 'state', 'count', 'van-2')).toMatch(
    /^switchMap#1:\n {2}for \{"vehicle":"van-2".*"open"\}\n {4}timer#1:\n {6}timers at 2024-05-06.08:12:00/m,
  );
  expect(await succeeds(first, 'deploy', 'count', 'v2.ts')).toContain("'switchMap#1': kept");
  await send(first, doorFixes(5, 9));
  await succeeds(first, 'scale', 'count', '3');
  await send(first, doorFixes(9, 15));
  await first.kill();

  const second = await start();
  await send(second, doorFixes(15, 40));
  await second.waitFor(() => output().length >= DOOR_ALERTS.length);
  expect((await second.status()).workflows[0].deadLetters).toBe(0);
  await second.stop();
  expect(byTime(output())).toEqual(DOOR_ALERTS);
});

test('with no key, groupBy and scan count on across a kill', async () => {
  const { start, output } = project('{ type: http }', { 'count.ts': groups });
  const first = await start();
  for (let round = 0; round < 2; round++) await send(first, fleet(150));
  // A stop stores a checkpoint, so that the kill has both stored groups and a journal to come back from.
  await first.stop();
  const second = await start();
  for (let round = 0; round < 2; round++) await send(second, fleet(150));
  await second.kill();

  const third = await start();
  await send(third, fleet(150));
  const state = await succeeds(third, 'state', 'count');
  expect(state).toContain('  for the group "van-0"\n    scan#1: 5\n');
  expect(state).toContain('  and 50 more\n');
  await third.stop();
  expect(output()).toEqual(countsUpTo(5, 150));
});

test('an interval starts when it is deployed, and goes on after a restart', async () => {
  const beat = `
    import { defineService } from 'contraflow';
    import { interval, map } from 'rxjs';
    export default defineService({ pipeline: () => interval(300).pipe(map((n) => ({ n }))) });`;
  const { start, output } = project('{ type: http }', { 'count.ts': beat });
  const first = await start();
  await first.waitFor(() => output().length >= 2);
  await first.kill();
  const before = output().length;
  const second = await start();
  await second.waitFor(() => output().length >= before + 8);
  await second.stop();
  expect(output()).toEqual(output().map((_, n) => ({ n })));
});
