import { cpSync, existsSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { moment } from '../../src/cli/history.js';
import { statusLines } from '../../src/cli/status-text.js';
import { disk } from '../../src/storage/disk.js';
import { project } from '../changes/support.js';
import { readLines } from '../support/runtime.js';
import { until } from '../support/scratch.js';
import { filesMatching } from '../support/stored-bytes.js';
import { between, CHAIN_FILES, chain, fixes, numbered, readAll, summed } from './support.js';

const passOn = (storage = {}) =>
  JSON.stringify({
    storage,
    sources: { in: { type: 'http' } },
    sinks: { out: { from: ['in'], type: 'file', path: 'out.ndjson' } },
  });
const everything = { sql: 'SELECT * FROM "in"' };
const historyOf = (run) => run.workflow.status().storage.history;
const holding = (run, text: RegExp) => {
  try {
    return filesMatching(text, join(run.folder, 'data'));
  } catch {
    // A file was moved while they were read.
    return ['unknown'];
  }
};

test('what has expired is in no file, is refused, and is not needed for what came later', async () => {
  const workflow = { ...chain({ history: '2s' }), sources: { in: { type: 'http' }, other: { type: 'http' } } };
  Object.assign(workflow.sinks, { copy: { from: ['other'], type: 'file', path: 'copy.ndjson' } });
  const run = await project(JSON.stringify(workflow), CHAIN_FILES, { workers: 1 });
  await run.send([{ place: 'Elm Street' }], 'other');
  await run.send(fixes(10));
  expect(holding(run, /Elm Street/)).not.toEqual([]);
  expect(historyOf(run).whole).toBe(true);
  await until(() => holding(run, /Elm Street/).length === 0);

  // A longer span lets nothing more expire while this is checked.
  await run.apply(JSON.stringify({ ...workflow, storage: { history: '20s' } }));
  expect((await until(() => historyOf(run))).whole).toBe(false);
  expect(statusLines(run.workflow.status()).join('\n')).toMatch(/history: back to 20\d\d-.* \(\d.* ago\)/);
  await expect(run.workflow.replay('sum', undefined, { since: '1h' })).rejects.toThrow(
    /history goes back only to 20\d\d-/,
  );
  await expect(run.workflow.deploy('sum', undefined, { since: '1h', trial: false })).rejects.toThrow(
    /goes back only to/,
  );
  await readAll(run.workflow.replay('sum', undefined, { since: historyOf(run).since }));
  const since = await between();
  await run.send(fixes(10, 10));
  const { values } = await readAll(run.workflow.replay('sum', undefined, { since }));
  expect(values).toEqual(summed(numbered(fixes(20)).slice(10), 'vehicle'));
});

test("it gives way within the journal's budget and on a disk that fills, and holds up no source", async () => {
  const run = await project(passOn({ journal: '400kB' }), {}, { workers: 1 });
  const batch = Array(50).fill({ padding: 'x'.repeat(400) });
  for (let round = 0; round < 40; round++) {
    await run.send(batch);
    await run.settled();
  }
  const bytes = () => (historyOf(run)?.bytes ?? 0) + run.workflow.status().storage.stores[0].bytes;
  await until(() => historyOf(run)?.whole !== true && bytes() <= 400_000);
  expect(readLines(run.folder)).toHaveLength(2000);

  await run.apply(passOn({ history: '8s' }));
  await run.send(batch);
  await until(() => historyOf(run)?.bytes > 20_000);
  const room = vi.spyOn(disk, 'room').mockResolvedValue({ free: 100e6, total: 8e9 });
  onTestFinished(() => room.mockRestore());
  await until(
    () => !historyOf(run) && readdirSync(join(run.folder, 'data/workflows/workflow/history/journal')).length === 0,
  );
  await run.send(batch);
  expect(run.workflow.status().storage.problems).toEqual([]);
});

test('a damaged history stops no start, and 0 deletes it', async () => {
  const run = await project(passOn({ journal: '64kB' }), {}, { workers: 1 });
  const folder = join(run.folder, 'data/workflows/workflow/history');
  await run.send([{ place: 'Elm Street', padding: 'x'.repeat(9000) }]);
  await until(() => readdirSync(join(folder, 'journal')).length > 0);
  // A power cut may leave a segment in both folders, which is no damage.
  await run.restart(() => {
    const [oldest] = readdirSync(join(folder, '../journal'));
    cpSync(join(folder, '../journal', oldest), join(folder, 'journal', oldest));
  });
  expect((await readAll(run.workflow.sql(everything, { since: '1h' }))).values).toMatchObject([
    { place: 'Elm Street' },
  ]);
  await run.restart(() => rmSync(join(folder, 'journal'), { recursive: true }));
  await until(() => historyOf(run));
  await expect(run.workflow.sql(everything, { since: '1h' })).rejects.toThrow(/goes back only to/);

  await run.send([{ place: 'Oak Street' }]);
  await run.apply(passOn({ history: 0 }));
  await until(() => !existsSync(folder));
  await expect(run.workflow.sql(everything, { since: '1s' })).rejects.toThrow(
    /holds no history[\s\S]*set storage.history/,
  );
  await run.runtime.stop();
  expect(filesMatching(/Street/, join(folder, '../journal'))).toEqual([]);
});

test('a moment is a duration or a time, which is local unless it names a zone', () => {
  vi.stubEnv('TZ', 'Europe/Helsinki');
  vi.useFakeTimers({ now: Date.UTC(2026, 6, 2, 6, 0) });
  onTestFinished(() => void vi.useRealTimers().unstubAllEnvs());
  expect(['6h', '1h30m', '2026-07-01 10:00', '2026-07-01T10:00Z', '8:15', '10:00', '1782900000'].map(moment)).toEqual([
    '6h',
    '1h30m',
    Date.UTC(2026, 6, 1, 7),
    Date.UTC(2026, 6, 1, 10),
    Date.UTC(2026, 6, 2, 5, 15),
    Date.UTC(2026, 6, 1, 7),
    1_782_900_000_000,
  ]);
  for (const text of ['6', 'yesterday', '', '-6h', '25:61'])
    expect(() => moment(text), text).toThrow(/Give a duration/);
});
