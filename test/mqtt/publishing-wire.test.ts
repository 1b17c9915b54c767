import { once } from 'node:events';
import { Duplex, PassThrough } from 'node:stream';
import fc from 'fast-check';
import { generate } from 'mqtt-packet';
import { expect, test } from 'vitest';
import { PublishingWire } from '../../src/mqtt/publishing-wire.js';

const text = fc.string({ unit: 'grapheme', minLength: 1, maxLength: 200 });
// Around the sizes at which the length takes another byte.
const size = fc.tuple(fc.constantFrom(0, 100, 16_350), fc.nat(60)).map(([base, extra]) => base + extra);

test('its frames are those that mqtt-packet writes', async () => {
  const cases = fc.record({
    level: fc.constantFrom(4, 5),
    topic: text,
    size,
    qos: fc.constantFrom(0, 1),
    retain: fc.boolean(),
    id: text,
    messageId: fc.integer({ min: 1, max: 0xffff }),
  });
  const property = fc.asyncProperty(cases, async ({ level, topic, size, qos, retain, id, messageId }) => {
    const sent = new PassThrough();
    const wire = new PublishingWire(Duplex.from({ readable: new PassThrough(), writable: sent }), level);
    const payload = Buffer.alloc(size, 'x');
    wire.publish({ topic, payload, qos, retain, userProperties: ['id', id] }, messageId);
    const packet = {
      cmd: 'publish',
      topic,
      payload,
      qos,
      retain,
      dup: false,
      messageId,
      properties: { userProperties: { id } },
    };
    const [written] = await once(sent, 'data');
    expect(written.equals(generate(packet, { protocolVersion: level }))).toBe(true);
  });
  await fc.assert(property, { seed: 9, numRuns: 300 });
});
