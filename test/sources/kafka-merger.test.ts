import { expect, test } from 'vitest';
import { Merger } from '../../src/sources/kafka-merger.js';

test('a paused partition is resumed when one release takes all that it held', () => {
  const calls = [];
  const merger = new Merger({
    pause: () => calls.push('pause'),
    resume: () => calls.push('resume'),
    getWatermarkOffsets: () => ({ lowOffset: 0, highOffset: 100 }),
  });
  const place = { topic: 'fixes', partition: 0 };
  merger.open({ ...place, offset: 0 });
  for (let offset = 0; offset < 5; offset++)
    merger.add({ ...place, offset, timestamp: offset, value: Buffer.alloc(2 ** 20) });
  expect(merger.release(1)).toHaveLength(1);
  expect(merger.release(10)).toHaveLength(4);
  expect(calls).toEqual(['pause', 'resume']);
});
