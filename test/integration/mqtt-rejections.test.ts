import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { numbers, plainClient } from '../mqtt/support.js';
import { startMosquitto } from '../support/mosquitto.js';
import { ndjson, runToEnd, start, storedDeadLetters } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';

test.each(['max_packet_size 300', 'message_size_limit 280'])('records over %s become dead letters', async (limit) => {
  const broker = await startMosquitto({ config: [limit] });
  onTestFinished(() => broker.stop());
  const { client } = await plainClient(broker.url);
  const received = [];
  client.on('message', (_topic, payload) => received.push(JSON.parse(payload)));
  await client.subscribeAsync('out', { qos: 1 });
  // Every size around the limit, and then one that fits.
  const texts = [...Array.from({ length: 80 }, (_, n) => 'x'.repeat(230 + n)), 'last'];
  const folder = scratch({
    'in.ndjson': ndjson(texts),
    'workflow.yaml': `
      sources: { in: { type: file, path: in.ndjson } }
      sinks: { out: { from: in, type: mqtt, url: "${broker.url}", topic: out } }`,
  });
  await runToEnd(folder);
  await until(() => received.at(-1) === 'last');
  const rejected = (await storedDeadLetters(folder)).map(({ message }) => JSON.parse(message.payload));
  expect(rejected).toContain(texts[79]);
  expect(received).toContain(texts[0]);
  // Over this limit Mosquitto also hangs up, and records whose acknowledgements were lost are sent again.
  const delivered = limit.startsWith('message_size_limit') ? [...new Set(received)] : received;
  expect([...delivered.slice(0, -1), ...rejected, 'last']).toEqual(texts);
});

test.each(['json', 'msgpack'])(
  '%s records wait while their topic is forbidden, and follow a new one',
  async (format) => {
    const broker = await startMosquitto({ acl: 'topic readwrite open/#\n' });
    onTestFinished(() => broker.stop());
    const { client, seen } = await plainClient(broker.url);
    await client.subscribeAsync('open/#', { qos: 1 });
    const to = (topic) => `
    sources: { in: { type: http } }
    sinks: { out: { from: in, type: mqtt, url: "${broker.url}", topic: "${topic}", format: ${format} } }`;
    const folder = scratch({ 'workflow.yaml': to('closed/{n}') });
    const { workflow, send } = await start(folder, { workers: 1 });
    await send(numbers(100).map((n) => ({ n })));
    await until(() => /refuses every record.*Not authorized/.test(workflow.status().sinks[0].problem));
    writeFileSync(join(folder, 'workflow.yaml'), to('open/{n}'));
    await workflow.apply({ file: join(folder, 'workflow.yaml') });
    await until(() => seen.packets.length >= 100);
    expect(seen.packets.map(({ topic }) => topic)).toEqual(numbers(100).map((n) => `open/${n}`));
    expect(workflow.status().deadLetters).toBe(0);
  },
);
