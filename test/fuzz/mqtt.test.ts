import fc from 'fast-check';
import { generate, parser } from 'mqtt-packet';
import { expect, test } from 'vitest';
import { FrameSlicer, oversized, PacketSizeLimiter } from '../../src/mqtt/frames.js';

const cuts = fc.array(fc.constantFrom(1, 2, 3, 50, 9000), { minLength: 1 });

function feed(level, bytes, sizes, publish) {
  const slicer = new FrameSlicer(level, { publish, control: () => {} });
  const limiter = new PacketSizeLimiter(level, (part) => slicer.feed(part));
  for (let at = 0, turn = 0; at < bytes.length; turn++) {
    const end = at + sizes[turn % sizes.length];
    limiter.feed(bytes.subarray(at, end));
    at = end;
  }
}

const packet = fc.record({
  cmd: fc.constant('publish'),
  topic: fc.string({ minLength: 1 }),
  payload: fc.uint8Array({ maxLength: 200, size: 'max' }).map((bytes) => Buffer.from(bytes)),
  qos: fc.constantFrom(0, 1),
  messageId: fc.integer({ min: 1, max: 65_535 }),
  properties: fc.constantFrom({}, { contentType: 'json' }),
});

test('a damaged stream gives what mqtt-packet reads of it, or a clear error', () => {
  const damage = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { maxLength: 3 });
  const packets = fc.array(packet, { minLength: 1, maxLength: 4 });
  const property = fc.property(fc.constantFrom(4, 5), packets, damage, cuts, (protocolVersion, list, hits, sizes) => {
    const bytes = Buffer.concat(list.map((each) => generate(each, { protocolVersion })));
    for (const [at, byte] of hits) bytes[at % bytes.length] = byte;
    const theirs = [];
    let sound = true;
    const reference = parser({ protocolVersion }).on('error', () => {
      sound = false;
    });
    reference.on('packet', ({ cmd, qos, topic, payload, messageId = 0 }) => {
      // A source never subscribes at QoS 2, and a CONNECT would change the reference's version.
      if (qos === 2 || cmd === 'connect') sound = false;
      if (sound && cmd === 'publish') theirs.push([topic, payload.toString('hex'), messageId]);
    });
    reference.parse(bytes);
    const ours = [];
    try {
      feed(protocolVersion, bytes, sizes, (topic, body, id) => ours.push([String(topic), body.toString('hex'), id]));
    } catch (error) {
      expect(error.message).toMatch(/malformed|QoS 2|limit/);
      expect(hits).not.toEqual([]);
    }
    // The reference reads a property that overruns its block, which moves where the payload starts.
    const comparable = (rows) => (protocolVersion === 5 && hits.length > 0 ? rows.map(([topic]) => topic) : rows);
    expect(comparable(sound ? ours : ours.slice(0, theirs.length))).toEqual(comparable(theirs));
  });
  fc.assert(property, { seed: 11, numRuns: 2000 });
});

test('an oversized message keeps its topic, id and place, wherever the stream is cut', () => {
  const large = Buffer.alloc(17 * 2 ** 20, 'abc');
  const topics = fc.constantFrom('a', 't'.repeat(65_535));
  const property = fc.property(fc.constantFrom(4, 5), packet, topics, cuts, (protocolVersion, small, topic, sizes) => {
    const list = [small, { ...small, topic, payload: large }, small];
    const bytes = Buffer.concat(list.map((each) => generate(each, { protocolVersion })));
    const seen = [];
    feed(protocolVersion, bytes, [...sizes, 200_000], (name, body, id) =>
      seen.push([String(name), (oversized(name, body)?.payload ?? body).toString('hex'), id]),
    );
    expect(seen).toEqual(list.map((p) => [p.topic, p.payload.toString('hex', 0, 1024), p.qos && p.messageId]));
  });
  fc.assert(property, { seed: 12, numRuns: 15 });
});
