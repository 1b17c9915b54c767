import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { BrokerGate, ClientLog } from '../../src/mqtt/broker/gate.js';
import { Router } from '../../src/mqtt/broker/router.js';
import { scratch, until } from '../support/scratch.js';
import { LASTING, scriptedClient, startBroker, warningLog } from './embedded-support.js';
import { numbers, plainClient, records } from './support.js';

const MIB = 2 ** 20;

test.each([4, 5])(
  'a lasting session gets what it missed, also across restarts, at level %i',
  async (protocolVersion) => {
    const dataDir = scratch();
    const first = await startBroker({ dataDir });
    const { port } = first;
    const visit = () => scriptedClient(port, { ...LASTING, protocolVersion });
    const before = await visit();
    await before.subscribe('out/#');
    await first.sink.write(records(numbers(2), 'out/1'));
    await before.ping();
    before.send({ cmd: 'puback', messageId: before.of('publish')[0].messageId });
    await before.leave();
    await first.sink.write(records(['2'], 'out/1'));
    await first.stop();
    const second = await startBroker({ dataDir, port });
    await second.sink.write(records(['3'], 'out/1'));
    await second.stop();

    await startBroker({ dataDir, port });
    const after = await visit();
    await after.ping();
    expect([after.connack.sessionPresent, after.payloads()]).toEqual([true, ['1', '2', '3']]);
    expect(after.of('publish')[0]).toMatchObject({ dup: true, messageId: before.of('publish')[1].messageId });
    const clean = await scriptedClient(port, { protocolVersion });
    await clean.ping();
    expect([clean.connack.sessionPresent, clean.payloads()]).toEqual([false, []]);
  },
);

test.each(['viewer', ''])('the clean session of "%s" misses nothing through a restart', async (clientId) => {
  const dataDir = scratch();
  const first = await startBroker({ dataDir });
  const { port } = first;
  const subscribed = async (id) => {
    const client = await scriptedClient(port, { clientId: id });
    await client.subscribe('out/#', { qos: 0 });
    await client.ping();
    return client;
  };
  await (await subscribed('left')).leave();
  await subscribed(clientId);
  await first.stop();
  for (const payload of numbers(2)) {
    const { sink, stop } = await startBroker({ dataDir, port });
    await sink.write(records([payload], 'out/1'));
    await stop();
  }
  await startBroker({ dataDir, port });
  expect((await subscribed(clientId)).payloads()).toEqual(numbers(2));
  expect((await subscribed(clientId)).payloads()).toEqual([]);
  expect((await subscribed('left')).payloads()).toEqual([]);
});

test('retained messages outlast a restart, and their history does not fill the disk', async () => {
  const dataDir = scratch();
  const { port, sink, stop } = await startBroker({ dataDir, retain: true });
  const lasting = await scriptedClient(port, LASTING);
  await lasting.subscribe('out/early');
  await lasting.leave();
  await sink.write(records(['first'], 'out/early'));
  for (const n of numbers(60)) await sink.write([{ id: n, route: 'out/1', payload: Buffer.from(n.padEnd(MIB)) }]);
  await stop();
  const files = readdirSync(dataDir, { recursive: true }).map((file) => statSync(join(dataDir, file)).size);
  expect(files.reduce((sum, size) => sum + size)).toBeLessThan(30 * MIB);

  await startBroker({ dataDir, port });
  const client = await scriptedClient(port, LASTING);
  await client.subscribe('out/1');
  await until(() => client.payloads().length === 2);
  expect(client.payloads().map((payload) => payload.trim())).toEqual(['first', '59']);
});

test('an offline session keeps the newest messages within the limit, and crowds out no other user', async () => {
  const rights = { password: 'password', subscribe: 'out/{user}' };
  const { port, url, sink, warnings } = await startBroker({ users: { gone: rights, back: rights } });
  const visit = (username) => ({ ...LASTING, clientId: 'c', username, password: 'password' });
  for (const user of ['gone', 'back']) {
    const client = await scriptedClient(port, visit(user));
    await client.subscribe(`out/${user}`);
    await client.leave();
  }
  await sink.write(records(['early'], 'out/back'));
  for (const n of numbers(100)) await sink.write([{ id: n, route: 'out/gone', payload: Buffer.from(n.padEnd(MIB)) }]);
  expect(warnings).toEqual([expect.stringMatching(/drops the oldest messages.*32 MiB/)]);

  const back = await scriptedClient(port, visit('back'));
  await back.ping();
  expect(back.payloads()).toEqual(['early']);
  const { seen } = await plainClient(url, visit('gone'));
  const kept = () => seen.packets.map(({ payload }) => payload.toString('utf8', 0, 2));
  await until(() => kept().includes('99'));
  expect(kept().length).toBeGreaterThan(25);
  expect(kept().length).toBeLessThan(32);
  expect(kept()).toEqual(numbers(kept().length, 100 - kept().length));
});

function bareRouter() {
  const { log, warnings } = warningLog();
  const router = new Router(new BrokerGate({ host: '127.0.0.1', port: 0 }), new ClientLog(log));
  const open = (user, clientId) => router.sessions.open({ user, clientId, expiry: 3600 }, false);
  return { router, open, warnings };
}

test('offline sessions are bounded, and those that end are the oldest of the user who has the most', () => {
  const { router, open, warnings } = bareRouter();
  router.sessions.leave(open('other', 'c').session);
  const { session: subscriber } = open('vans', 'subscriber');
  router.subscribe(subscriber, [{ topic: 'out/#', qos: 1 }], () => {});
  router.sessions.leave(subscriber);
  for (const id of numbers(40_000)) router.sessions.leave(open('vans', id).session);
  expect(router.sessions.all().length).toBeLessThan(32_768);
  const resumed = [open('other', 'c'), open('vans', 'subscriber'), open('vans', '39999'), open('vans', '0')];
  expect(resumed.map((each) => each.resumed)).toEqual([true, true, true, false]);
  expect(warnings).toEqual([expect.stringContaining('ends the oldest offline sessions')]);
});

test('retained messages and subscriptions are bounded', () => {
  const { router, open, warnings } = bareRouter();
  const retain = (user, topic) =>
    router.forward({ topic, payload: Buffer.alloc(MIB), qos: 1, retain: true }, open(user, 'c').session);
  retain('other', 'other');
  for (const n of numbers(50)) retain('vans', `vans/${n}`);
  const { session } = open('viewer', 'c');
  const codes = [];
  const filters = ['#', ...numbers(5000)].map((topic) => ({ topic, qos: 1 }));
  router.subscribe(session, filters, (given) => codes.push(...given));
  const topics = [...session.queue.values()].map(({ message }) => message.topic);
  expect([topics.length < 32, topics[0], topics.at(-1)]).toEqual([true, 'other', 'vans/49']);
  expect([codes[1000], codes[5000]]).toEqual([1, 0x97]);
  expect(warnings[0]).toContain('drops the oldest retained messages');
  expect(warnings.length).toBeLessThan(15);
});

test('half-sent messages are bounded over all connections', async () => {
  vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] });
  onTestFinished(() => void vi.useRealTimers());
  const { port, warnings } = await startBroker();
  const bystander = await scriptedClient(port);
  // The head of a PUBLISH of 16 MiB, and all but its last bytes.
  const unfinished = Buffer.concat([Buffer.from([0x30, 0x80, 0x80, 0x80, 8])], 16 * MIB);
  const senders = await Promise.all(numbers(18).map((clientId) => scriptedClient(port, { clientId })));
  await Promise.all(senders.map(({ socket }) => new Promise((done) => socket.write(unfinished, done))));
  await until(
    () => vi.advanceTimersByTime(1000) && senders.some((sender) => sender.of('disconnect')[0]?.reasonCode === 0x97),
  );
  expect(warnings).toEqual([expect.stringContaining('256 MiB')]);
  expect(await bystander.publish('fleet/1', 'x')).toMatchObject({ reasonCode: 0 });
});
