/** What the executor relies on in a log, a state store and an exchange. Every implementation passes these. */
import { describe, expect, it } from 'vitest';
import { BROADCAST_GROUP } from '../../src/base/key-groups.js';
import { ByteWriter } from '../../src/storage/byte-writer.js';
import type { Log, StateStore } from '../../src/storage/contracts.js';
import { EntryCursor, EntryKind } from '../../src/storage/entries.js';
import { readStateRows, type StateRow, writeStateRow } from '../../src/storage/state-rows.js';
import { drawScenario, expectAsModelled, type Result, type Scenario } from '../simulation/scenario.js';
import { until } from '../support/scratch.js';

/** Each call of the function that it gives opens the same data anew, as after a restart. */
export type Opener<T> = () => Promise<() => Promise<T>>;

async function readFrom(log: Log, from: number, last: number) {
  await until(() => log.readable >= last);
  const entries = [];
  for (let next = from; next <= last; ) {
    const range = await log.read(next);
    expect([range.first, range.count > 0, range.bytes.length < 2_500_000]).toEqual([next, true, true]);
    for (const cursor = new EntryCursor(range.bytes); cursor.next(); ) {
      entries.push({
        kind: cursor.kind,
        source: cursor.source,
        topic: cursor.topic(),
        arrival: cursor.arrival,
        payload: cursor.text(),
      });
    }
    next += range.count;
    expect(entries).toHaveLength(next - from);
  }
  return entries;
}

export function logContract(name: string, create: Opener<Log>) {
  const entry = (at: number, size = 1) => ({
    kind: EntryKind.message,
    source: 1 + (at % 3),
    topic: `t/${at}`,
    arrival: 1000 + at,
    payload: `${at}é`.repeat(size),
  });
  async function write(log: Log, entries: ReturnType<typeof entry>[]) {
    for (const { kind, source, ...message } of entries) log.append(kind, source, message);
    await log.sync();
  }

  describe(`the log in ${name}`, () => {
    it('numbers entries from 1, and gives them back from any position', async () => {
      const log = await (await create())();
      const entries = Array.from({ length: 9 }, (_, at) => entry(at));
      expect(log.readable).toBe(0);
      await write(log, entries.slice(0, 4));
      await write(log, entries.slice(4));
      for (const from of [1, 3, 5, 9]) expect(await readFrom(log, from, 9)).toEqual(entries.slice(from - 1));
      expect(log.readable).toBe(9);
    });

    it('gives a large backlog in bounded pieces', async () => {
      const log = await (await create())();
      const entries = Array.from({ length: 20 }, (_, at) => entry(at, 60_000));
      for (const one of entries) await write(log, [one]);
      expect(await readFrom(log, 1, 20)).toEqual(entries);
    });

    it('keeps what was synced across a restart, and goes on after it', async () => {
      const open = await create();
      await write(await open(), [entry(0), entry(1)]);
      const log = await open();
      await write(log, [entry(2)]);
      expect(await readFrom(log, 1, 3)).toEqual([0, 1, 2].map((at) => entry(at)));
    });
  });
}

export function stateStoreContract(name: string, create: Opener<StateStore>) {
  const row = (group: number, key: string, text: string, due = Infinity) => ({ group, key, due, text });
  function change(table: number, ...rows: ReturnType<typeof row>[]) {
    const out = new ByteWriter();
    for (const { text, ...rest } of rows) writeStateRow(out, { ...rest, value: Buffer.from(text), unsaved: true });
    return { table, rows: out.bytes() };
  }
  const checkpoint = (seq: number, ...changes: ReturnType<typeof change>[]) => ({
    seq,
    summary: JSON.stringify({ note: `at ${seq}` }),
    changes,
    tables: [1, 2],
  });
  const shown = ({ group, key, due, value }: StateRow) => row(group, key, Buffer.from(value).toString(), due);
  async function read(store: StateStore, table: number, groups: number[]) {
    const rows = [...readStateRows(await store.rows(table, groups))];
    expect(rows.filter(({ unsaved }) => unsaved)).toEqual([]);
    return rows.map(shown).sort((a, b) => a.group - b.group || (a.key < b.key ? -1 : 1));
  }

  describe(`the state store in ${name}`, () => {
    it('starts empty', async () => {
      const store = await (await create())();
      expect([await store.latest(), await read(store, 1, [0, 1])]).toEqual([undefined, []]);
    });

    it('gives the rows of one table and some groups, with the position that they belong to', async () => {
      const open = await create();
      const rows = [row(0, 'é', 'one', 5000), row(7, 'k'.repeat(1000), 'two'), row(BROADCAST_GROUP, '', 'shared')];
      await (await open()).commit(
        checkpoint(12, change(1, ...rows, row(9, 'other', 'three')), change(2, row(0, 'é', 'four'))),
      );
      const store = await open();
      const { seq, summary } = await store.latest();
      expect([seq, JSON.parse(summary).note]).toEqual([12, 'at 12']);
      expect(await read(store, 1, [0, 7, BROADCAST_GROUP])).toEqual(rows);
      expect(await read(store, 2, [0, 7])).toEqual([row(0, 'é', 'four')]);
    });

    it('applies changes in order, deletes a row that is empty, and keeps those that did not change', async () => {
      const open = await create();
      const first = await open();
      await first.commit(checkpoint(1, change(1, row(0, 'a', 'old'), row(0, 'b', 'old'), row(0, 'c', 'kept'))));
      await first.commit(
        checkpoint(2, change(1, row(0, 'a', 'newer'), row(0, 'b', '')), change(1, row(0, 'a', 'newest', 9))),
      );
      const store = await open();
      expect((await store.latest()).seq).toBe(2);
      expect(await read(store, 1, [0])).toEqual([row(0, 'a', 'newest', 9), row(0, 'c', 'kept')]);
    });
  });
}

/** `run` takes the journal through real executors on three partitions, which the exchange joins. */
export function exchangeContract(name: string, run: (scenario: Scenario) => Promise<Result>) {
  describe(`the exchange ${name}`, () => {
    it.each([
      ["brings each record to its key's owner, in order", ['scan']],
      ['brings a broadcast to every partition', ['broadcast']],
      ['completes the epochs in which a partition gets nothing, so that its timers fire', ['timer', 'copy']],
      ['puts work that was spread over the partitions back in order', ['await-copy', 'fragile']],
    ])('%s', async (_promise, kinds) => {
      const scenario = drawScenario(3, { changes: 0, messages: 200, kinds, services: 3 });
      const result = await run(scenario);
      expect(result.outputs.all.length).toBeGreaterThan(10);
      expectAsModelled(scenario, result, 'after it');
    });
  });
}
