import { isDeepStrictEqual } from 'node:util';
import fc from 'fast-check';
import { pack as msgpack } from 'msgpackr';
import { expect, it } from 'vitest';
import { jsonLimitProblem } from '../../src/formats/json.js';
import { msgpackParser } from '../../src/formats/msgpack.js';
import { pack, unpack } from '../../src/runtime/engine/plain-data.js';

const runs = { seed: 9, numRuns: 1000 };
const odd = fc.constantFrom(
  '__proto__',
  'constructor',
  'toJSON',
  'hasOwnProperty',
  '\ud800',
  `${'x'.repeat(99)}\udc00`,
);
const key = fc.oneof(odd, fc.string());

it('records cross workers exactly as they are', () => {
  const values = [key, fc.constant(-0), fc.double(), fc.boolean(), fc.constant(null)];
  const property = fc.property(fc.array(fc.anything({ key, values, withMap: true, withSet: true })), (records) => {
    const before = structuredClone(records);
    expect(isDeepStrictEqual(unpack(new Uint8Array(pack(records))), before)).toBe(true);
    expect(isDeepStrictEqual(records, before)).toBe(true);
  });
  fc.assert(property, runs);
});

it('damaged MessagePack is a value or a clear error, and does not spoil the next message', () => {
  const parse = msgpackParser();
  const hits = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1, maxLength: 3 });
  const property = fc.property(fc.json(), hits, (json, damage) => {
    // Twice through JSON, so that it holds no -0, which the library writes as 0.
    const text = JSON.stringify(JSON.parse(json));
    const bytes = Buffer.from(msgpack(JSON.parse(text)));
    const damaged = Buffer.from(bytes);
    for (const [at, byte] of damage) damaged[at % damaged.length] = byte;
    try {
      parse(damaged);
    } catch (error) {
      expect(error.message).toMatch(/^The payload is not valid MessagePack: /);
    }
    expect(JSON.stringify(parse(bytes))).toBe(text);
  });
  fc.assert(property, runs);
});

it('the nesting of JSON is measured past brackets in text', () => {
  const text = fc.string({ unit: fc.constantFrom('[', '{', ']', '"', '\\', 'a') });
  const property = fc.property(fc.integer({ min: 95, max: 105 }), text, (depth, label) => {
    let value: unknown = label;
    for (let level = 0; level < depth; level++) value = level % 2 ? [label, value] : { [label]: value };
    expect(jsonLimitProblem(JSON.stringify(value)) !== undefined).toBe(depth > 100);
  });
  fc.assert(property, { ...runs, numRuns: 200 });
});
