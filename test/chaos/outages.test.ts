import { expect, test } from 'vitest';
import { createRig, type Rig } from './support/rig.js';

const sink = async (rig: Rig, name: string) => (await rig.subject.status()).sinks.find((sink) => sink.name === name);
const waiting = (rig: Rig, name: string, count: number) =>
  rig.subject.waitFor(async () => (await sink(rig, name)).pending >= count);

test('either broker restarts', async () => {
  const rig = await createRig();
  await rig.start();
  await rig.flowing();
  await rig.input.restart(() => rig.subject.waitFor(async () => !(await rig.subject.status()).sources[0].connected));
  await rig.flowing();
  await rig.output.restart(async () => {
    await rig.flowing(['http']);
    await waiting(rig, 'mqtt', 50);
  });
  await rig.audit();
});

test('both MQTT connections go half-open', async () => {
  const rig = await createRig({ keepalive: '1s' });
  await rig.start();
  await rig.flowing();
  const proxies = [rig.input.proxy, rig.output.proxy];
  const before = proxies.map(({ connections }) => connections);
  for (const proxy of proxies) proxy.goSilent();
  await rig.subject.waitFor(() => proxies.every(({ connections }, index) => connections > before[index]));
  await rig.audit();
});

test('acknowledgements are lost before a broker restarts, a link breaks and a clean stop', async () => {
  const rig = await createRig();
  const { input } = rig;
  const breaks = [
    () => input.restart(),
    async () => input.proxy.cut(),
    async () => {
      expect(await rig.subject.stop('SIGTERM')).toBe(0);
      await rig.start();
    },
  ];
  await rig.start();
  for (const breakOff of breaks) {
    await rig.flowing();
    input.proxy.loseAcknowledgements();
    const from = rig.ledger.sent.length;
    rig.publish(2);
    await rig.subject.waitFor(() => rig.ledger.received.http.has(from));
    await breakOff();
  }
  await rig.audit();
});

test('a sink that hangs holds up neither the others nor a swap', async () => {
  const rig = await createRig();
  await rig.start();
  await rig.flowing();
  rig.http.hanging = true;
  await rig.subject.waitFor(() => rig.http.unanswered > 0);
  await rig.deploy();
  await rig.flowing(['mqtt']);
  await rig.subject.waitFor(async () => (await sink(rig, 'http')).problem);
  rig.http.hanging = false;
  await rig.audit();
  expect(rig.ledger.version).toBe(2);
});

test('output made before its broker is first reached is kept, across a kill, and sent in order', async () => {
  const rig = await createRig();
  rig.output.proxy.refusing = true;
  await rig.start();
  rig.publish(1000);
  await waiting(rig, 'mqtt', 1000);
  await rig.subject.stop();
  await rig.start();
  await rig.subject.waitFor(async () => (await sink(rig, 'mqtt')).problem);
  expect(rig.ledger.received.mqtt.size).toBe(0);
  rig.output.proxy.refusing = false;
  await rig.audit();
  // Mosquitto allows 20 unacknowledged messages, and the backlog is paced by that.
  expect(rig.output.proxy.mostUnacknowledged).toBeGreaterThan(0);
  expect(rig.output.proxy.mostUnacknowledged).toBeLessThanOrEqual(20);
});

test('what is published during a clean stop arrives after the start', async () => {
  const rig = await createRig();
  await rig.start();
  await rig.flowing();
  expect(await rig.subject.stop('SIGTERM')).toBe(0);
  const { ledger } = rig;
  rig.publish(1000);
  const last = ledger.sent.length - 1;
  await expect.poll(() => ledger.acknowledged.has(last), { timeout: 60_000 }).toBe(true);
  await rig.start();
  await rig.audit();
});
