import { randomBytes } from 'node:crypto';
import { expect, it, onTestFinished, vi } from 'vitest';
import { holdLease } from '../../src/cluster/attempt.js';
import { ParcelReader, piecesOf, readJson } from '../../src/cluster/formats.js';
import { letterMessage, readOutboxMessage, sinkMessages } from '../../src/cluster/outputs.js';
import { StateLog } from '../../src/cluster/tasks/state-store.js';
import { Topics } from '../../src/cluster/topics.js';
import { MAX_MESSAGE_BYTES, type Outgoing } from '../../src/kafka/writers.js';
import { Batch } from '../../src/runtime/engine/batch.js';
import { emptyTally } from '../../src/runtime/engine/outcome.js';
import { ByteWriter } from '../../src/storage/byte-writer.js';
import { writeOutputRecord } from '../../src/storage/output-records.js';
import { readStateRows, writeStateRow } from '../../src/storage/state-rows.js';
import { planOf, stored } from './support.js';

const largest = (messages: Outgoing[]) => Math.max(...messages.map(({ value }) => value?.length ?? 0));

it('puts parcels together from interleaved pieces, and passes over one whose start was not read', () => {
  const pieces = (sender: string) => {
    const batch = new Batch();
    batch.step(1).push(sender.repeat(2_000_000), 0);
    return [
      ...piecesOf({ markers: [], batches: [{ epoch: 0, node: 4, batch: batch.pack() }], done: [] }, sender, 'inbox', 0),
    ];
  };
  const [a, b] = [pieces('a'), pieces('b')];
  const messages = a.flatMap((piece, at) => [piece, b[at]]).map(stored);
  expect(messages).toHaveLength(6);
  const read = (from: number) => {
    const reader = new ParcelReader();
    return messages.slice(from).flatMap((message) => {
      const whole = reader.add(message);
      if (!whole) return [];
      const [text] = Batch.unpack(whole.parcel.batches[0].batch).values;
      return [[whole.sender, whole.offset, text === whole.sender.repeat(2_000_000), reader.oldestOffset]];
    });
  };
  expect(read(0)).toEqual([
    ['a', 0, true, 1],
    ['b', 1, true, Infinity],
  ]);
  expect(read(1)).toEqual([['b', 1, true, Infinity]]);
});

it('stores state of any size, and leaves no piece behind when it shrinks under a later holder', () => {
  const topic: Outgoing[] = [];
  for (const size of [15_000_000, 7_000_001, 7_000_000, 10, 0]) {
    const holder = () => {
      const log = new StateLog('state', 0);
      for (const message of topic.map(stored)) log.read(message);
      return { log, rows: [...readStateRows(log.takeRows())] };
    };
    const [value, out] = [randomBytes(size), new ByteWriter()];
    writeStateRow(out, { group: 3, key: 'büs', due: 5, value, unsaved: true });
    topic.push(...holder().log.messages([out.bytes()]));
    const rows = holder().rows.map((row) => [row.group, row.key, row.due, value.equals(row.value)]);
    expect(rows).toEqual(size > 0 ? [[3, 'büs', 5, true]] : []);
  }
  expect(largest(topic)).toBeLessThan(MAX_MESSAGE_BYTES);
  const compacted = new Map(topic.map(({ key, value }) => [key?.toString('latin1'), value]));
  expect([...compacted.values()]).toEqual([null, null, null]);
});

it("numbers an outbox's records without gaps around one that is too large", () => {
  const plan = planOf({ sinks: { out: { from: ['in'], type: 'stdout' } } });
  const topics = new Topics(plan.spec.cluster);
  const sizes = [800_000, 6_900_000, 5, 9_000_000, 9_000_000, 5];
  const out = new ByteWriter();
  for (const [at, size] of sizes.entries()) writeOutputRecord(out, `id-${at}`, '', 'x'.repeat(size));
  const total = { ...emptyTally(), out: 100 + sizes.length };
  const messages = [...sinkMessages(topics, plan, 'out', [{ count: sizes.length, bytes: out.bytes() }], total)];
  const of = (topic: string) => messages.filter((message) => message.topic === topic).map(stored);

  const chunks = of(topics.outbox(plan.ids.out)).map(readOutboxMessage);
  const numbered = chunks.flatMap(({ first, records }) => records.map(({ id }, at) => `${first + at} ${id}`));
  expect(numbered).toEqual(['100 id-0', '101 id-1', '102 id-2', '103 id-5']);
  expect(of(topics.letters).map(readJson)).toMatchObject([{ id: 'id-3' }, { id: 'id-4' }]);
  expect(total).toMatchObject({ out: 104, deadLetters: { rejected: 2 } });
  expect(largest(messages)).toBeLessThan(MAX_MESSAGE_BYTES);
});

it('gives a readable dead letter a key of its own, so that compaction deletes only the unreadable', () => {
  const message = { topic: '', payload: '{', encoding: 'utf8' };
  const [junk, readable] = [
    { reason: 'decode', message },
    { reason: 'error', record: { reason: 'decode' } },
  ];
  const letters = [junk, readable, junk, readable, { reason: 'future', message }];
  const keys = letters.map((letter) => letterMessage({ letters: 'letters' }, JSON.stringify(letter)).key);
  expect(keys.map((key) => keys.indexOf(key))).toEqual([0, 1, 0, 3, 4]);
});

it('lets a lease lapse for good once the node has stood still', () => {
  const clock = vi.spyOn(performance, 'now').mockReturnValue(0);
  onTestFinished(() => clock.mockRestore());
  const fail = vi.fn();
  const check = holdLease({ fail, defer: (cleanup) => onTestFinished(cleanup) }, 4500);
  for (const now of [4000, 8000]) {
    clock.mockReturnValue(now);
    check();
  }
  expect(fail).not.toHaveBeenCalled();
  clock.mockReturnValue(13_000);
  expect(check).toThrow('stood still');
  expect(check).toThrow('stood still');
  expect(fail).toHaveBeenCalled();
});
