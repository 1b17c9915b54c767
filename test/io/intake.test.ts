import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { connectors } from '../../src/app/connectors.js';
import type { Connectors, Source } from '../../src/connector/connect.js';
import type { ConnectorContext, Inlet } from '../../src/connector/define.js';
import { Intake } from '../../src/runtime/io/intake.js';
import { notesFrom } from '../../src/runtime/io/once/source-notes.js';
import { EntryCursor, EntryKind, type Tick } from '../../src/storage/entries.js';
import type { Journal } from '../../src/storage/journal.js';
import type { SourceSpec } from '../../src/workflow/spec.js';
import { until } from '../support/scratch.js';
import { openStorage } from './storage.js';

async function contents(journal: Journal) {
  const found = { messages: '', ticks: [] as Tick[], arrivals: [] as number[] };
  for (let from = 1; from <= journal.synced; ) {
    const { bytes, count } = await journal.read(from);
    for (const entry = new EntryCursor(bytes); entry.next(); found.arrivals.push(entry.arrival)) {
      if (entry.kind === EntryKind.tick) found.ticks.push(JSON.parse(entry.text()));
      else found.messages += entry.text();
    }
    from += count;
  }
  return found;
}

/** Each source is named by its index; `undefined` is an HTTP source. */
async function start(journal: Journal, sources: (Source | undefined)[], unprocessed = () => 0) {
  const intake = new Intake({
    journal,
    connectors: {
      source: (spec, context) => sources[Number(context.name)] ?? connectors.source(spec, context),
    } as Connectors,
    context: (name) => ({ name }) as ConnectorContext,
    lastTick: (await contents(journal)).ticks.at(-1),
    unprocessed,
    notes: notesFrom(new Map(), journal),
    onFailure: (error) => expect.unreachable(error.message),
  });
  const spec = (source?: Source) => ({ type: source ? 'file' : 'http', idleTimeout: 100 }) as SourceSpec;
  await intake.setSources(sources.map((source, at) => ({ id: at + 1, name: String(at), spec: spec(source) })));
  return intake;
}

const file = (letters: string, delayMs = 0): Source => ({
  kind: 'finite',
  async *read(position) {
    for (let at = Number(position ?? 0); at < letters.length; at++) {
      await sleep(delayMs);
      yield { messages: [{ payload: letters[at] }], position: String(at + 1) };
    }
  },
});

test.each([1, 2, 3, 4, 5])('files keep their turns when paused and restarted after %i blocks', async (blocks) => {
  const { journal } = await openStorage();
  const first = await start(journal, [file('abcd', 9), file('XY')], () => (journal.appended < blocks * 2 ? 0 : 1e6));
  await until(() => journal.appended >= blocks * 2);
  await first.stop();
  expect(journal.appended).toBe(blocks * 2);
  await (await start(journal, [file('abcd'), file('XY', 9)])).ended;
  const { messages, ticks } = await contents(journal);
  expect([messages, ticks.length]).toEqual(['aXbYcd', 8]);
  expect(ticks[7].sources).toEqual({
    1: { activity: 'ended', position: '4' },
    2: { activity: 'ended', position: '2' },
  });
});

test('an ended file becomes active again only if it has grown', async () => {
  const { journal } = await openStorage();
  for (const letters of ['a', 'a', 'ab']) await (await start(journal, [file(letters)])).ended;
  const { messages, ticks } = await contents(journal);
  expect(messages).toBe('ab');
  expect(ticks.map(({ sources }) => sources[1].activity)).toEqual(['active', 'ended', 'active', 'ended']);
});

test('ticks tell a silent source from a disconnected one', async () => {
  const { journal } = await openStorage();
  const inlets: Inlet[] = [];
  const live: Source = { kind: 'live', start: async (inlet) => void inlets.push(inlet), stop: async () => {} };
  const intake = await start(journal, [live]);
  const ticked = (activity: string) =>
    until(async () => (await contents(journal)).ticks.at(-1)?.sources[1].activity === activity);
  inlets[0].connected(false, 'refused');
  await ticked('offline');
  expect([intake.ready, intake.status(1).problem]).toEqual([false, 'refused']);
  inlets[0].connected(true);
  expect([intake.ready, intake.status(1)]).toEqual([true, { connected: true, activity: 'active' }]);
  await ticked('idle');
  await intake.stop();
});

test('ingested messages are on disk, and their times survive a clock set back', async () => {
  const { journal } = await openStorage();
  const intake = await start(journal, [undefined]);
  await intake.ingest(1, [{ payload: 'a' }]);
  const clock = vi.spyOn(Date, 'now').mockReturnValue(Date.now() - 3_600_000);
  onTestFinished(() => clock.mockRestore());
  await intake.ingest(1, [{ payload: 'b' }]);
  const { messages, arrivals } = await contents(journal);
  expect([messages, intake.arrived(1)]).toEqual(['ab', 2]);
  expect(arrivals).toEqual([...arrivals].sort((a, b) => a - b));
  await intake.stop();
  await expect(intake.ingest(1, [])).rejects.toMatchObject({ code: 'UNAVAILABLE' });
});
