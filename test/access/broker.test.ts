import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { connectAsync } from 'mqtt';
import { expect, onTestFinished, test } from 'vitest';
import { BrokerGate } from '../../src/mqtt/broker-gate.js';
import { startRuntime } from '../../src/wiring.js';
import { parseWorkflow } from '../../src/workflow/parse.js';
import { freePort, scratch, until } from '../support/scratch.js';

const workflow = (broker) => `broker: ${broker}
sources: { in: { type: mqtt, topic: "fleet/{vehicle}" } }
sinks: { out: { from: in, type: mqtt, topic: results } }`;

async function signIn(port, username, password, more = {}) {
  const client = await connectAsync(`mqtt://127.0.0.1:${port}`, { username, password, reconnectPeriod: 0, ...more });
  onTestFinished(() => client.endAsync(true));
  return client;
}

async function start(workflows, dataDir = scratch()) {
  const runtime = await startRuntime({ workflows, dataDir, workers: 1 });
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
  const setPassword = (password) => writeFileSync(file, workflow(`{ port: ${port}, users: { vans: ${password} } }`));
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
