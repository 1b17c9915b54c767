import fc from 'fast-check';
import { generate } from 'mqtt-packet';
import { expect, test } from 'vitest';
import { FrameSlicer, pubacks } from '../../src/mqtt/frames.js';

function slice(level, chunks) {
  const seen = [];
  const slicer = new FrameSlicer(level, {
    publish: (topic, payload, id, flags) => seen.push([String(topic), String(payload), id, (flags & 1) === 1]),
    control: (frame) => seen.push(frame.toString('hex')),
  });
  for (const chunk of chunks) slicer.feed(chunk);
  return seen;
}

const publish = fc.record({
  topic: fc.string({ unit: 'grapheme', minLength: 1 }),
  payload: fc.constantFrom(0, 1, 120, 300, 17_000).map((size) => 'p'.repeat(size)),
  qos: fc.constantFrom(0, 1),
  messageId: fc.integer({ min: 1, max: 65_535 }),
  retain: fc.boolean(),
  properties: fc.constantFrom({}, { userProperties: { note: 'n'.repeat(200) } }),
});

test('frames come out the same however the stream is cut', () => {
  const cuts = fc.array(fc.constantFrom(1, 2, 3, 50, 9000), { minLength: 1 });
  const property = fc.property(fc.constantFrom(4, 5), fc.array(publish), cuts, (level, packets, sizes) => {
    const frames = packets.flatMap((packet) => [{ cmd: 'publish', ...packet }, { cmd: 'pingresp' }]);
    const bytes = Buffer.concat(frames.map((frame) => generate(frame, { protocolVersion: level })));
    const chunks = [];
    for (let at = 0; at < bytes.length; at += chunks.at(-1).length) {
      chunks.push(bytes.subarray(at, at + sizes[chunks.length % sizes.length]));
    }
    const expected = packets.flatMap((p) => [[p.topic, p.payload, p.qos && p.messageId, p.retain], 'd000']);
    expect(slice(level, chunks)).toEqual(expected);
  });
  fc.assert(property, { seed: 7, numRuns: 100 });
});

test.each(['30ffffffff01', '3003000961', '3203000161', '300400016105', '3000'])('%s is malformed', (hex) => {
  expect(() => slice(5, [Buffer.from(hex, 'hex')])).toThrow(/malformed/);
});

test('acknowledgements match those of mqtt-packet', () => {
  const ids = [1, 256, 65_535];
  expect(pubacks(ids)).toEqual(Buffer.concat(ids.map((messageId) => generate({ cmd: 'puback', messageId }))));
});
