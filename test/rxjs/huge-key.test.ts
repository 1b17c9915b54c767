import { expect, test } from 'vitest';
import { Batch } from '../../src/runtime/engine/batch.js';
import { KeyedState } from '../../src/runtime/engine/keyed-state.js';
import { copyState, Recorder, readRecording } from '../../src/runtime/executor/recorder.js';

test('a key with over 10,000 cells is neither copied nor recorded for a trial', () => {
  const state = new KeyedState();
  for (const [key, cells] of Object.entries({ small: 100, huge: 10_001 })) {
    const entry = state.create(key);
    for (let order = 1; order <= cells; order++) {
      const name = `x.y[${order}]`;
      state.set(entry, name, { name, stamp: 0, value: 1, timers: [], expires: Infinity, order });
    }
  }
  const recorder = new Recorder(state);
  for (const wanted of [[], ['small', 'huge']]) {
    const copy = new KeyedState();
    copy.load(copyState(recorder, wanted, 10).rows);
    expect([...copy.keys()]).toEqual(['small']);
  }

  recorder.prepare();
  const batch = new Batch();
  for (const [row, key] of ['huge', 'small'].entries()) {
    batch.step(row + 1).push(key, 0);
    recorder.record(key, batch, row, 0);
  }
  expect(readRecording(recorder.recordings()[0]).map(({ value }) => value)).toEqual(['small']);
});
