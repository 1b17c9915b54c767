import { expect, it } from 'vitest';
import { Merger } from '../../src/sources/kafka/merger.js';

it('waits for a partition that is behind, but not for ever', () => {
  const merger = new Merger({ pause() {}, resume() {}, getWatermarkOffsets: () => ({ lowOffset: 0, highOffset: 2 }) });
  for (const partition of [0, 1]) merger.open({ topic: 't', partition, offset: 0 });
  const add = (partition: number, offset: number, timestamp: number) =>
    merger.add({ topic: 't', partition, offset, timestamp, key: null, value: null });
  const release = (now: number) => merger.release(10, now).map(({ timestamp }) => timestamp);
  add(0, 0, 10);
  add(0, 1, 30);
  expect(release(0)).toEqual([]);
  add(1, 0, 20);
  expect([release(1000), release(5999), release(6000)]).toEqual([[10, 20], [], [30]]);
});
