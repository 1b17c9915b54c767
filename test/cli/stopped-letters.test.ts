import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { cli, parseLines, startRun } from '../support/cli.js';
import { scratch } from '../support/scratch.js';
import { mapper } from './fixtures.js';

const vans = (source = 'feed', more = '', name = 'vans') => `name: ${name}
sources:
  ${source}: { type: file, path: in.csv, ${more} fields: { vehicle: vehicle, time: time, lat: lat, lon: lon } }
services: { cleaning: { from: [${source}], use: cleaning } }
sinks: { out: { from: [cleaning], type: stdout } }
`;
const CSV = 'vehicle,time,lat,lon\nvan1,04/03/2026 08:00:00,50,10\nvan1,04/03/2026 08:01:00,50.005,10\n';

async function failedRun(...flags: string[]) {
  const cwd = scratch({ 'vans.yaml': vans(), 'in.csv': CSV });
  const command = (...args: string[]) => cli(args, { cwd });
  return { cwd, command, report: (await command('run', 'vans.yaml', ...flags)).stderr };
}

function fingerprint(folder: string) {
  return ['', ...readdirSync(folder, { recursive: true, encoding: 'utf8' })].map((name) => {
    const stats = statSync(join(folder, name));
    return [name, stats.mtimeMs, stats.isFile() && readFileSync(join(folder, name), 'base64')];
  });
}

test('a stopped directory answers as its runtime did, with secrets hidden, and is not altered', async () => {
  const cwd = scratch({
    'fleet.yaml': `name: fleet
sources: { feed: { type: http, time: { from: at, unit: s } } }
services:
  wrap: { from: [feed], module: ./wrap.ts }
  fail: { from: [wrap], module: ./fail.ts, params: { token: "\${TOKEN}" } }
sinks: { out: { from: [fail], type: stdout } }`,
    'wrap.ts': mapper('{ ...record, big: 7n, seen: new Set([1]) }'),
    'fail.ts': mapper('record.no.field'),
  });
  const run = await startRun([join(cwd, 'fleet.yaml')], { env: { TOKEN: 'hunter2-hunter2' } });
  await run.ingest('fleet', 'feed', [{ at: 'never' }, { at: 1, note: 'hunter2-hunter2' }, { at: 2 }]);
  await run.waitFor(async () => (await run.status()).workflows[0].deadLetters === 3);
  await run.cli(['dead-letters', 'retry', '3']);
  await run.waitFor(async () => (await run.status()).workflows[0].deadLetters === 4);
  const questions = ['list', '--all --json', '--node fail --limit 1', '--reason decode', 'show 2', 'show 9 --json'];
  const ask = () => Promise.all(questions.map((words) => cli(['dead-letters', ...words.split(' ')], { cwd })));
  const running = await ask();
  expect(running[0].stdout.match(/^\d(?= {2})/gm)).toEqual(['1', '2', '4']);
  expect(running[4].stdout).toContain('"note": "***"');
  // A kill leaves the lock's socket and the address behind, and the mark of the retry in the journal.
  await run.kill();
  const before = fingerprint(run.dataDir);
  expect(await ask()).toEqual(running);
  expect(fingerprint(run.dataDir)).toEqual(before);
});

test('rows that are retried while stopped are decoded by the mended file, once, and pass to the end', async () => {
  const { cwd, command } = await failedRun();
  writeFileSync(join(cwd, 'vans.yaml'), vans('feed', 'dateOrder: dmy,'));
  expect(await command('dead-letters', 'retry', '--all')).toMatchObject({
    code: 0,
    stdout: '2 dead letters sent again.\n',
    stderr: expect.stringContaining('The next `contraflow run`'),
  });
  expect((await command('dead-letters', 'retry', '1')).stdout).toContain('already retried');
  const { code, stdout, stderr } = await command('run', 'vans.yaml');
  expect(parseLines(stdout).map(({ time }) => time)).toEqual([Date.UTC(2026, 2, 4, 8, 0), Date.UTC(2026, 2, 4, 8, 1)]);
  expect(code).toBe(0);
  expect(stderr).toContain('2 dead letters, 2 of them retried');
  expect(stderr).not.toContain('retry --all');
  expect((await command('dead-letters')).stdout).toBe('No dead letters.\n');
});

test.each(['feed', 'renamed'])('a retry with nothing mended makes new letters of the source %s', async (source) => {
  const { cwd, command } = await failedRun();
  await command('dead-letters', 'retry', '--all');
  writeFileSync(join(cwd, 'vans.yaml'), vans(source));
  expect((await command('run', 'vans.yaml')).code).toBe(1);
  const { letters } = JSON.parse((await command('dead-letters', '--json')).stdout);
  expect(letters.slice(0, 2)).toMatchObject([3, 4].map((number) => ({ number, node: source, reason: 'decode' })));
});

test('the report gives the flags that find the letters, and a purge deletes those of that workflow', async () => {
  const { cwd, command, report } = await failedRun('--data-dir', 'data');
  expect(report).toContain('`contraflow dead-letters --data-dir data` lists');
  writeFileSync(join(cwd, 'more.yaml'), vans('feed', '', 'more'));
  const second = await command('run', 'more.yaml', '--data-dir', 'data');
  expect(second.stderr).toContain('`contraflow dead-letters --data-dir data --workflow more` lists');
  const letters = (...args: string[]) => command('dead-letters', '--data-dir', 'data', ...args);
  expect((await letters()).stderr).toContain('Name one with --workflow: more, vans.');
  expect((await letters('purge', '--all', '--workflow', 'more')).stdout).toBe('Deleted 2 dead letters.\n');
  expect((await letters('--workflow', 'more')).stdout).toBe('No dead letters.\n');
  expect((await letters('--workflow', 'vans')).stdout).toContain('2 dead letters.');
});

test('damage is named in the real directory', async () => {
  const { cwd, command } = await failedRun();
  const checkpoint = join(cwd, '.contraflow/workflows/vans/checkpoint.mdb');
  writeFileSync(checkpoint, Buffer.alloc(statSync(checkpoint).size, 7));
  expect(await command('dead-letters')).toMatchObject({ code: 1, stderr: expect.stringContaining(checkpoint) });
});
