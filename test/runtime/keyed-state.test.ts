import fc from 'fast-check';
import { expect, test } from 'vitest';
import { groupOf, KEY_GROUPS } from '../../src/base/key-groups.js';
import { KeyedState } from '../../src/runtime/engine/keyed-state.js';
import { unpack } from '../../src/runtime/engine/plain-data.js';
import { readStateRows } from '../../src/storage/state-rows.js';

const GROUPS = Array.from({ length: KEY_GROUPS }, (_, group) => group);
// Few groups, so that their keys collide.
const KEYS = ['', 'bus-', 'Töölö 🚌', 'x'.repeat(40)]
  .flatMap((stem) => Array.from({ length: 400 }, (_, index) => stem + index))
  .filter((key) => groupOf(key) < 2);

function put(state: KeyedState, key: string, value: number | undefined, expires = Infinity) {
  const cell = value === undefined ? undefined : { name: 'n', stamp: 0, value, timers: [], expires };
  state.set(state.get(key) ?? state.create(key), 'n', cell);
}

const key = fc.oneof(fc.constantFrom(...KEYS), fc.constantFrom(...KEYS.slice(0, 4)));
const step = fc.oneof(
  { weight: 4, arbitrary: fc.record({ put: key, value: fc.nat(), expires: fc.constantFrom(Infinity, 1, 2, 3) }) },
  fc.record({ remove: key }),
  fc.record({ read: key }),
  fc.record({ move: fc.subarray([0, 1]) }),
  fc.record({ watermark: fc.constantFrom(0, 1, 2, Infinity) }),
  fc.record({ save: fc.nat(3) }),
  fc.constantFrom({ checkpoint: true }, { restart: true }),
);

test('state equals a plain map through any moves, checkpoints, restarts and timers', () => {
  const property = fc.property(fc.array(step, { maxLength: 120, size: 'max' }), (steps) => {
    let state = new KeyedState();
    const model = new Map<string, { value: number; expires: number }>();
    const log: Buffer[] = [];
    /** The model as it was when the open checkpoint began. */
    let begun: typeof model | undefined;
    const save = (keys: number) => {
      log.push(begun ? state.moreChanges(keys) : state.takeChanges(false, keys));
      begun ??= new Map(model);
      if (state.owesChanges) return;
      const stored = new Map<string, unknown>();
      for (const { key, value } of readStateRows(Buffer.concat(log))) {
        if (value.length > 0) stored.set(key, (unpack(value) as unknown[][])[0][2]);
        else stored.delete(key);
      }
      expect(stored).toEqual(new Map([...begun].map(([key, { value }]) => [key, value])));
      begun = undefined;
    };
    const checkpoint = () => {
      save(Infinity);
      save(Infinity);
      expect(state.takeChanges(false)).toHaveLength(0);
      expect([...state.keys()].sort()).toEqual([...model.keys()].sort());
      expect(state.size).toBe(model.size);
    };
    for (const step of steps) {
      if ('put' in step) {
        put(state, step.put, step.value, step.expires);
        model.set(step.put, step);
      } else if ('remove' in step) {
        put(state, step.remove, undefined);
        model.delete(step.remove);
      } else if ('read' in step) {
        expect(state.get(step.read)?.cells[0]?.value).toBe(model.get(step.read)?.value);
        const neighbours = [...model.keys()].filter((other) => groupOf(other) === groupOf(step.read));
        expect(state.hasRoomFor(step.read, 4 * KEY_GROUPS)).toBe(model.has(step.read) || neighbours.length < 4);
      } else if ('save' in step) save(step.save);
      else if ('move' in step) state.load(state.release(step.move));
      else if ('watermark' in step) {
        const isDue = (time: number) => time <= step.watermark && time < Infinity;
        const woken = state.takeDue(step.watermark);
        for (const entry of woken) expect(entry.cells[0]?.value).toBe(model.get(entry.key)?.value);
        const due = woken.filter((entry) => isDue(entry.due)).map((entry) => entry.key);
        expect(due.sort()).toEqual(KEYS.filter((key) => isDue(model.get(key)?.expires ?? Infinity)).sort());
        for (const entry of woken) state.schedule(entry, entry.due);
      } else {
        checkpoint();
        if (!('restart' in step)) continue;
        state = new KeyedState();
        state.load(Buffer.concat(log));
      }
    }
    checkpoint();
  });
  fc.assert(property, { seed: 5, numRuns: 200 });
});

test('rows that two states load stay as they were, and a later load replaces keys', () => {
  const [source, first, second] = [new KeyedState(), new KeyedState(), new KeyedState()];
  for (const key of KEYS) put(source, key, 1);
  const rows = source.copy(KEYS);
  const before = Buffer.from(rows);
  first.load(rows);
  second.load(rows);
  first.takeChanges(false);
  put(first, KEYS[0], 2);
  second.load(first.copy([KEYS[0]]));
  first.release(GROUPS);

  expect(rows).toEqual(before);
  expect([first.size, second.size]).toEqual([0, KEYS.length]);
  expect(KEYS.map((key) => second.get(key)?.cells[0].value)).toEqual(KEYS.map((_, index) => (index ? 1 : 2)));
});
