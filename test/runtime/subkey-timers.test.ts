import fc from 'fast-check';
import { expect, test } from 'vitest';
import { KeyEntry } from '../../src/runtime/engine/cells.js';
import { cellOfSubkey } from '../../src/runtime/subscription/graph.js';

test("a key with many subkeys knows its first timer, and gives that cell's newest value", () => {
  const write = fc.tuple(fc.nat(29), fc.option(fc.nat(5)));
  const property = fc.property(fc.array(write, { minLength: 150, maxLength: 300 }), (writes) => {
    const [entry, model] = [new KeyEntry('', 0), new Map()];
    for (const [value, [subkey, time]] of writes.entries()) {
      const name = cellOfSubkey('window', `route ${subkey + 10}`);
      const cell = time === null ? undefined : { name, stamp: 0, value, timers: [time], expires: Infinity };
      entry.set(name, cell);
      if (cell) model.set(name, cell);
      else model.delete(name);
      const [first] = [...model.values()].sort((a, b) => a.timers[0] - b.timers[0] || (a.name < b.name ? -1 : 1));
      expect(entry.due).toBe(first?.timers[0] ?? Infinity);
      if (entry.many) expect(entry.many.firstOthers[0]).toBe(first);
    }
    expect(entry.many).toBeDefined();
  });
  fc.assert(property, { seed: 19, numRuns: 20 });
});
