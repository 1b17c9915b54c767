import { expect, test } from 'vitest';
import { until } from '../support/scratch.js';
import { LASTING, scriptedClient, startBroker } from './embedded-support.js';

/** Sends the packets on a new connection, waits for their answers, and is then cut off. */
async function visit(port, options, ...packets) {
  const client = await scriptedClient(port, options);
  client.send(...packets);
  await until(() => ['puback', 'pubrec', 'pubcomp'].flatMap(client.of).length === packets.length);
  client.socket.destroy();
  return client;
}

const first = (messageId, qos = 1, topic = 'fleet/1') => ({ cmd: 'publish', topic, payload: 'same', qos, messageId });
const again = (...given) => ({ ...first(...given), dup: true });
const release = (messageId) => ({ cmd: 'pubrel', messageId, reasonCode: 0 });

test.each([
  ['a lasting session', LASTING],
  ['a clean session', {}],
  ['no id', { clientId: '' }],
  ['no id on 3.1.1', { clientId: '', protocolVersion: 4 }],
])('a client with %s counts once for what it repeats, and again for an equal message', async (_, options) => {
  const { port, inlet } = await startBroker();
  await visit(port, options, first(1), first(2), first(3, 2));
  await visit(port, options, again(2), again(3, 2), again(4), first(5));
  expect(inlet.messages.length).toBe(5);
  await visit(port, options, first(5));
  await visit(port, options, first(5));
  expect(inlet.messages.length).toBe(7);
});

test.each(['c', ''])('the client "%s" may send a new message ahead of its repeats', async (clientId) => {
  const { port, inlet } = await startBroker();
  await visit(port, { clientId }, first(1), first(2));
  await visit(port, { clientId }, first(4), again(1), again(2), again(3), again(4));
  expect(inlet.messages.length).toBe(4);
});

test('a client that comes back under its assigned id counts once, beside another with no id', async () => {
  const { port, inlet } = await startBroker();
  const { connack } = await visit(port, { clientId: '' }, first(1), first(2));
  await visit(port, { clientId: '' }, first(1, 1, 'fleet/2'));
  await visit(port, { clientId: connack.properties.assignedClientIdentifier }, again(1), again(2));
  expect(inlet.messages.map(({ topic }) => topic)).toEqual(['fleet/1', 'fleet/1', 'fleet/2']);
});

test("another user's packet with the same client id is no repeat", async () => {
  const { port, inlet } = await startBroker({ users: { a: 'password', b: 'password' } });
  await visit(port, { username: 'a', password: 'password' }, first(1));
  await visit(port, { username: 'b', password: 'password' }, again(1));
  expect(inlet.messages.length).toBe(2);
});

test('after a PUBREL a lasting session has a new message under that id, and a clean one starts the old one over', async () => {
  const { port, inlet } = await startBroker();
  await visit(port, LASTING, first(1, 2));
  await visit(port, LASTING, release(1));
  await visit(port, LASTING, again(1, 2));
  expect(inlet.messages.length).toBe(2);
  await visit(port, { clientId: 'clean' }, first(1, 2), release(1));
  await visit(port, { clientId: 'clean' }, again(1, 2), release(1));
  expect(inlet.messages.length).toBe(3);
});

test('a program that is run twice counts twice, also if its first packet is for no source', async () => {
  const { port, inlet } = await startBroker();
  const positions = Array.from({ length: 30 }, (_, n) => ({ ...first(n + 2), payload: String(n) }));
  for (let run = 0; run < 2; run++) await visit(port, LASTING, first(1, 1, 'status'), ...positions);
  expect(inlet.messages.length).toBe(60);
});
