import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { SegmentLog } from '../../src/storage/segment-log.js';
import { scratch } from '../support/scratch.js';

const itemEnd = (bytes, at) => at + 4 + bytes.readUInt32LE(at);
const open = (folder) => SegmentLog.open(folder, { itemEnd, onFailure: expect.unreachable, segmentBytes: 400 });

async function readAll(folder) {
  const log = await open(folder);
  try {
    const items = [];
    while (items.length < log.synced) {
      const { bytes } = await log.readItems(items.length);
      for (let at = 0; at < bytes.length; at = itemEnd(bytes, at))
        items.push(bytes.toString('utf8', at + 4, itemEnd(bytes, at)));
    }
    return items;
  } finally {
    await log.close();
  }
}

const DAMAGE = {
  flip: (bytes, at, size) => Buffer.from(bytes).fill(bytes[at] ^ (1 << (size % 8)), at, at + 1),
  zero: (bytes, at, size) => Buffer.from(bytes).fill(0, at, Math.min(at + size, bytes.length)),
  cut: (bytes, at) => bytes.subarray(0, at),
  drop: (bytes, at, size) => Buffer.concat([bytes.subarray(0, at), bytes.subarray(at + size)]),
  repeat: (bytes, at, size) => Buffer.concat([bytes.subarray(0, at + size), bytes.subarray(at)]),
  extend: (bytes, at, size) => Buffer.concat([bytes, bytes.subarray(at, at + size)]),
  remove: () => undefined,
};

test('random damage gives a true prefix or a refusal, and a refusal deletes nothing', async () => {
  const source = scratch();
  const log = await open(source);
  const written = [];
  for (const batch of fc.sample(fc.array(fc.string(), { minLength: 1, maxLength: 5 }), { seed: 3, numRuns: 20 })) {
    const items = batch.map((text, index) => `${written.length + index}:${text}`);
    for (const item of items) log.staging.field(item);
    log.added(items.length, 0);
    written.push(...items);
    await log.sync();
  }
  await log.close();
  const sound = readdirSync(source)
    .sort()
    .map((name) => [name, readFileSync(join(source, name))] as const);
  const [newest, newestBytes] = sound[sound.length - 1];
  const beforeNewest = newestBytes.readDoubleLE(8);
  const outcomes = { refused: 0, shortened: 0 };

  const damage = fc.record({
    kind: fc.constantFrom(...Object.keys(DAMAGE)),
    file: fc.nat(sound.length - 1),
    at: fc.nat(),
    size: fc.integer({ min: 1, max: 120 }),
  });
  for (const { kind, file, at, size } of fc.sample(damage, { seed: 11, numRuns: 300, unbiased: true })) {
    const folder = scratch(Object.fromEntries(sound));
    const [name, bytes] = sound[file];
    const changed = DAMAGE[kind](bytes, at % bytes.length, size);
    if (changed) writeFileSync(join(folder, name), changed);
    else rmSync(join(folder, name));

    const result = await readAll(folder).catch((error) => error);
    if (Array.isArray(result)) {
      expect(result).toEqual(written.slice(0, result.length));
      expect(result.length).toBeGreaterThanOrEqual(name === newest ? beforeNewest : written.length);
      if (result.length < written.length) outcomes.shortened++;
    } else {
      expect(result).toMatchObject({ code: 'STORAGE_CORRUPT', message: expect.stringContaining(folder) });
      for (const [other, content] of sound) {
        const path = join(folder, other);
        expect(existsSync(path) ? readFileSync(path) : undefined).toEqual(other === name ? changed : content);
      }
      outcomes.refused++;
    }
  }
  expect(outcomes.refused).toBeGreaterThan(100);
  expect(outcomes.shortened).toBeGreaterThan(10);
});
