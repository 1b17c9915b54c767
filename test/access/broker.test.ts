import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { connectAsync } from 'mqtt';
import { expect, onTestFinished, test } from 'vitest';
import { startRuntime } from '../../src/app/runtime.js';
import { BrokerGate } from '../../src/mqtt/broker/gate.js';
import { parseWorkflow } from '../../src/workflow/parse.js';
import { LASTING, scriptedClient, startBroker, warningLog } from '../mqtt/embedded-support.js';
import { numbers, records } from '../mqtt/support.js';
import { freePort, scratch, until } from '../support/scratch.js';

const workflow = (broker) => `broker: ${broker}
sources: { in: { type: mqtt, topic: "fleet/{vehicle}" } }
sinks: { out: { from: in, type: mqtt, topic: results } }`;

async function signIn(port, username, password, more = {}) {
  const client = await connectAsync(`mqtt://127.0.0.1:${port}`, { username, password, reconnectPeriod: 0, ...more });
  onTestFinished(() => client.endAsync());
  return client;
}

async function start(workflows, dataDir = scratch(), log = undefined) {
  const runtime = await startRuntime({ workflows, dataDir, workers: 1, log });
  onTestFinished(() => runtime.stop());
  return runtime;
}

test('beyond loopback the broker needs users, and warns without TLS', () => {
  const parse = (broker) => parseWorkflow(workflow(broker), { file: 'w.yaml' });
  expect(() => parse('{ host: 0.0.0.0 }')).toThrow(/w\.yaml:1:11: .*no passwords\n.*broker: \{ users:/);
  expect(() => parse('{ host: 0.0.0.0, users: {} }')).toThrow('broker.users is empty');
  expect(() => parse('{ users: { vans: "" } }')).toThrow('broker.users.vans');
  expect(() => new BrokerGate({ host: '::', port: 1883 })).toThrow('no passwords');
  expect(parse('{ host: 0.0.0.0, users: { vans: x } }').warnings).toMatchObject([
    { hint: expect.stringContaining('tls') },
  ]);
  expect(parse('{ host: 0.0.0.0, users: { vans: x }, tls: { cert: c, key: k } }').warnings).toEqual([]);
});

test('only its users get in, and a new password takes effect live and at a restart', async () => {
  const port = await freePort();
  const [file, dataDir] = [join(scratch(), 'w.yaml'), scratch()];
  const setPassword = (password) =>
    writeFileSync(file, workflow(`{ port: ${port}, users: { vans: { password: ${password}, subscribe: '#' } } }`));
  const roundTrip = async (password) => {
    const client = await signIn(port, 'vans', password);
    const seen = [];
    client.on('message', (_topic, payload) => seen.push(JSON.parse(payload).vehicle));
    await client.subscribeAsync('results');
    await client.publishAsync('fleet/a', '{}', { qos: 1 });
    await until(() => seen.includes('a'));
    return client;
  };
  setPassword('007');
  const runtime = await start([file], dataDir);
  const will = { topic: 'fleet/stranger', payload: '{}', qos: 1 };
  const listener = await signIn(port, 'vans', '007');
  const topics = [];
  listener.on('message', (topic) => topics.push(topic));
  await listener.subscribeAsync('fleet/#');
  for (const [user, password] of [[], ['vans'], ['vans', '7'], ['nobody', ''], ['constructor', '007']]) {
    await expect(signIn(port, user, password, { will })).rejects.toThrow('Bad username or password');
  }
  const first = await roundTrip('007');
  await until(() => topics.length > 0);
  expect(topics).toEqual(['fleet/a']);

  setPassword('second-password');
  await runtime.workflow().apply({ file });
  await until(() => !first.connected);
  await roundTrip('second-password');
  await expect(signIn(port, 'vans', '007')).rejects.toThrow('Bad username or password');

  await runtime.stop();
  setPassword('third-password');
  await start([file], dataDir);
  await roundTrip('third-password');
  await expect(signIn(port, 'vans', 'second-password')).rejects.toThrow('Bad username or password');
});

test('a workflow cannot open up a broker that it shares', async () => {
  const port = await freePort();
  const folder = scratch({
    'a.yaml': workflow(`{ port: ${port}, users: { vans: first-password } }`),
    'b.yaml': workflow(`{ port: ${port} }`),
  });
  await expect(start([join(folder, 'a.yaml'), join(folder, 'b.yaml')])).rejects.toThrow('differ in its users or tls');
});

const as = (port, username, more = {}) => scriptedClient(port, { username, password: 'pw-1', ...more });
const withLists = (lists) => ({ password: 'pw-1', ...lists });

test.each([
  [4, undefined, 0x80],
  [5, 0x87, 0x87],
])('at level %i a plain user only publishes, and only to sources', async (protocolVersion, refused, notGranted) => {
  const users = { vans: 'pw-1', desk: withLists({ subscribe: ['#', '$SYS/#'] }) };
  const { port, inlet, sink, warnings } = await startBroker({ users, retain: true });
  const [van, desk] = [await as(port, 'vans', { protocolVersion }), await as(port, 'desk')];
  await sink.write(records(['real'], 'out/1'));
  for (const filter of ['out/1', '#', 'fleet/#', '$SYS/#']) expect(await van.subscribe(filter)).toBe(notGranted);
  for (const topic of ['out/1', 'other', '$SYS/x']) {
    expect((await van.publish(topic, 'forged', { retain: true })).reasonCode).toBe(refused);
  }
  await desk.subscribe('#');
  await desk.subscribe('$SYS/#');
  van.send({ cmd: 'publish', topic: 'out/1', payload: 'forged', qos: 0 });
  expect((await van.ask({ cmd: 'publish', topic: 'out/1', qos: 2, messageId: 5 }, 'pubrec')).reasonCode).toBe(refused);
  await van.publish('fleet/1', 'position');
  await Promise.all([van.ping(), desk.ping()]);
  expect([inlet.payloads, van.payloads(), desk.payloads()]).toEqual([['position'], [], ['real', 'position']]);
  expect(warnings).toEqual(
    expect.arrayContaining([
      expect.stringContaining('write broker.users.vans as { password: PASSWORD, subscribe: ["out/1"] }'),
      expect.stringContaining('{ password: PASSWORD, publish: ["fleet/#", "other"] }'),
    ]),
  );
  expect(warnings.join()).not.toContain('pw-1');
});

test('{user} is the name alone, whatever characters it holds', async () => {
  const own = withLists({ publish: 'fleet/{user}/#', subscribe: 'out/{user}/#' });
  const levels = { ann: 'ann', '+': '%2B', '#': '%23', 'ann/x': 'ann%2Fx', '$&': '%24&' };
  const users = Object.fromEntries(Object.keys(levels).map((name) => [name, own]));
  const { port, inlet } = await startBroker({ users });
  for (const [name, ownLevel] of Object.entries(levels)) {
    const client = await as(port, name);
    for (const level of [...Object.values(levels), 'ann/x']) {
      const allowed = level === ownLevel || (name === 'ann' && level === 'ann/x');
      expect((await client.publish(`fleet/${level}/a`, name)).reasonCode).toBe(allowed ? 0 : 0x87);
      expect(await client.subscribe(`out/${level}/+`)).toBe(allowed ? 1 : 0x87);
    }
    for (const filter of ['out/+/a', 'out/#']) expect(await client.subscribe(filter)).toBe(0x87);
  }
  expect(inlet.payloads).toEqual(['ann', ...Object.keys(levels)]);
});

test('a will is held to the same rules as a publish', async () => {
  const { port, inlet, warnings } = await startBroker({ users: { vans: 'pw-1', desk: withLists({ subscribe: '#' }) } });
  const desk = await as(port, 'desk');
  await desk.subscribe('#');
  (await as(port, 'vans', { will: { topic: 'out/1', payload: 'forged', retain: true } })).socket.destroy();
  await until(() => warnings.some((warning) => warning.includes('refused a message on "out/1"')));
  (await as(port, 'vans', { will: { topic: 'fleet/1', payload: 'gone' } })).socket.destroy();
  await until(() => desk.payloads().length > 0);
  await desk.subscribe('out/1');
  await desk.ping();
  expect([inlet.payloads, desk.payloads()]).toEqual([['gone'], ['gone']]);
});

test("another user's client id neither takes over a session nor ends it", async () => {
  const { port, sink } = await startBroker({ users: { vans: 'pw-1', desk: withLists({ subscribe: 'out/#' }) } });
  const desk = await as(port, 'desk', LASTING);
  await desk.subscribe('out/#');
  await sink.write(records(['alert'], 'out/1'));
  for (const options of [LASTING, { clean: true }]) {
    const van = await as(port, 'vans', options);
    await Promise.all([van.ping(), desk.ping()]);
    expect([van.connack.sessionPresent, van.payloads()]).toEqual([false, []]);
  }
  const again = await as(port, 'desk', LASTING);
  await Promise.all([again.ping(), desk.closed]);
  expect([again.payloads(), desk.of('disconnect')[0].reasonCode]).toEqual([['alert'], 0x8e]);
});

test('a stored session keeps only what its user may still read', async () => {
  const dataDir = scratch();
  const { port, sink, stop } = await startBroker({ dataDir, users: { desk: withLists({ subscribe: 'out/#' }) } });
  const desk = await as(port, 'desk', LASTING);
  for (const filter of ['out/1', 'out/2']) await desk.subscribe(filter);
  await desk.leave();
  const write = (to) => to.write([...records(['allowed'], 'out/1'), ...records(['withdrawn'], 'out/2')]);
  await write(sink);
  await stop();
  await write((await startBroker({ dataDir, port, users: { desk: withLists({ subscribe: 'out/1' }) } })).sink);
  const back = await as(port, 'desk', LASTING);
  await back.ping();
  expect(back.payloads()).toEqual(['allowed', 'allowed']);
});

test("a source's filter does not open a sink's topic, and the logged line does, live", async () => {
  const port = await freePort();
  const file = join(scratch(), 'w.yaml');
  const setUsers = (users) =>
    writeFileSync(
      file,
      `broker: { port: ${port}, users: ${users} }
sources: { in: { type: mqtt, topic: "fleet/#" } }
services: { none: { from: in, module: ./none.ts } }
sinks: { alerts: { from: none, type: mqtt, topic: "fleet/{vehicle}/alert-{kind}" } }`,
    );
  writeFileSync(
    join(file, '../none.ts'),
    "import { defineService } from 'contraflow';\nimport { ignoreElements } from 'rxjs';\nexport default defineService({ pipeline: ignoreElements() });",
  );
  const { log, warnings } = warningLog();
  const desk = 'desk: { password: pw-1, subscribe: "fleet/#" }';
  setUsers(`{ vans: pw-1, ${desk} }`);
  const runtime = await start([file], scratch(), log);
  const [van, viewer] = [await as(port, 'vans'), await as(port, 'desk')];
  await viewer.subscribe('fleet/#');
  const codeAt = async (topic) => (await van.publish(topic, '{}')).reasonCode;
  expect([await codeAt('fleet/1/position'), await codeAt('fleet/1/alert-speed')]).toEqual([0, 0x87]);

  const [line] = /\{ password.*/.exec(warnings.find((warning) => warning.includes('a sink publishes there')));
  setUsers(`{ vans: ${line.replace('PASSWORD', 'pw-1')}, ${desk} }`);
  await runtime.workflow().apply({ file });
  expect(await codeAt('fleet/1/alert-speed')).toBe(0);
  await viewer.ping();

  setUsers('{ vans: { password: pw-1, publish: [] }, desk: pw-1 }');
  await runtime.workflow().apply({ file });
  await viewer.closed;
  expect([await codeAt('fleet/1/position'), viewer.of('disconnect')[0].reasonCode]).toEqual([0x87, 0x87]);
});

test('a tracker at QoS 0 loses nothing while users are added', async () => {
  const port = await freePort();
  const folder = scratch();
  const file = join(folder, 'w.yaml');
  const setUsers = (more) =>
    writeFileSync(
      file,
      `broker: { port: ${port}, users: { vans: pw-1, ${more} } }
sources: { in: { type: mqtt, topic: fleet } }
sinks: { out: { from: in, type: file, path: out.ndjson } }`,
    );
  setUsers('');
  const runtime = await start([file]);
  const van = await as(port, 'vans');
  let sent = 0;
  const sending = setInterval(() => van.send({ cmd: 'publish', topic: 'fleet', payload: String(sent++), qos: 0 }), 1);
  onTestFinished(() => clearInterval(sending));
  for (const name of ['a', 'b', 'c']) {
    setUsers(`${name}: pw-2`);
    await runtime.workflow().apply({ file });
  }
  clearInterval(sending);
  await van.publish('fleet', String(sent++));
  await runtime.stop();
  expect(readFileSync(join(folder, 'out.ndjson'), 'utf8').trim().split('\n')).toEqual(numbers(sent));
});
