import '../../src/app/connectors.js';
import fc from 'fast-check';
import { unpack } from 'msgpackr';
import { expect, it } from 'vitest';
import { createEncoder } from '../../src/formats/encoder.js';

const mqtt = (format = 'json', topic = 'out/{a.b}/x') => createEncoder({ type: 'mqtt', format, topic });

it('writes one line of JSON, with nothing hidden as {}', () => {
  const record = { n: 1n, id: 2n ** 64n, map: new Map([['a', new Set([1])]]), text: 'a\nb', none: undefined };
  const json = '{"n":1,"id":"18446744073709551616","map":{"a":[1]},"text":"a\\nb"}';
  expect(createEncoder({ type: 'file' }).payload(record)).toBe(json);
  expect(createEncoder({ type: 'stdout' }).payload({ seen: new Set(['a']) })).toBe('{"seen":["a"]}');
});

it('writes text as it is, and standard MessagePack', () => {
  expect(['on', 4, { a: 1 }].map(mqtt('text').payload)).toEqual(['on', '4', '{"a":1}']);
  expect([...mqtt('msgpack').payload({ a: 1 })]).toEqual([0x81, 0xa1, 0x61, 0x01]);
  const record = { set: new Set([1]), map: new Map([['a', 1]]), id: 2n ** 70n };
  expect(unpack(mqtt('msgpack').payload(record))).toEqual({ set: [1], map: { a: 1 }, id: String(2n ** 70n) });
});

it.each(['json', 'msgpack', 'text'])('says why a value cannot be written as %s', (format) => {
  const loop = {};
  loop.self = loop;
  const { payload } = mqtt(format);
  expect(() => payload(undefined)).toThrow(/undefined/);
  expect(() => payload(Promise.resolve())).toThrow(/mapAsync/);
  expect(() => payload(() => {})).toThrow(/function/);
  expect(() => payload(loop)).toThrow(/circular/);
  expect(payload('a').length).toBeGreaterThan(0);
});

it('fills a topic, and names a field that it cannot use', () => {
  const { route } = mqtt();
  expect(route({ a: { b: '0012/5 ä+#%' } })).toBe('out/0012%2F5 ä%2B%23%25/x');
  expect(route({ a: { b: 0 } })).toBe('out/0/x');
  expect(mqtt('json', '{v}').route({ v: '$SYS' })).toBe('%24SYS');
  expect(() => route({ c: 1 })).toThrow(/field "a.b".*its fields are c/);
  expect(() => route({ a: { b: null } })).toThrow(/"a.b", but it is null/);
  expect(() => route({ a: { b: 'x'.repeat(70_000) } })).toThrow(/longer than/);
});

it('keeps any text as one level that can be read back', () => {
  const text = fc.oneof(fc.string({ unit: 'binary' }), fc.string({ unit: 'binary-ascii' }));
  const property = fc.property(text, (b) => {
    const topic = mqtt().route({ a: { b } });
    expect(topic).not.toMatch(/[+#\p{Cc}]/u);
    expect(topic.split('/').map(decodeURIComponent)).toEqual(['out', b, 'x']);
  });
  fc.assert(property, { seed: 3 });
});
