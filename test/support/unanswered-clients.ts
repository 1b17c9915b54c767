import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import mqtt from 'mqtt';
import { expect, onTestFinished } from 'vitest';
import { readRecords } from './cli.js';
import { until } from './scratch.js';

/** Passes on what clients send. While `deaf`, it keeps the broker's answers from them. */
async function startLink(port: number) {
  const sockets = new Set<ReturnType<typeof connect>>();
  const server = createServer((near) => {
    const far = connect(port, '127.0.0.1');
    near.pipe(far);
    far.on('data', (bytes) => {
      if (bytes[0] === 0x20) link.connected++;
      if (!link.deaf) near.write(bytes);
    });
    sockets.add(near);
    for (const end of [near, far]) end.on('error', () => {}).on('close', () => [near, far].map((it) => it.destroy()));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const cut = () => [...sockets].map((socket) => socket.destroy());
  onTestFinished(() => void [server.close(), cut()]);
  const link = { port: (server.address() as { port: number }).port, deaf: false, connected: 0, cut };
  return link;
}

/**
 * Real clients publish equal messages to `fleet/NAME`, and hear no answer. Once the file has them all, the clients are
 * cut off, at first with the runtime up and then by `crash`, and send them again. The file must hold each once.
 */
export async function expectCountedOnce(port: number, file: string, crash: () => Promise<unknown>) {
  const link = await startLink(port);
  const senders = new Map<string, (payload: string) => unknown>();
  let ready = 0;
  for (const protocolVersion of [4, 5] as const) {
    for (const qos of [1, 2] as const) {
      for (const clean of [true, false]) {
        const clientId = `js-${protocolVersion}-${qos}-${clean}`;
        const properties = clean ? {} : { sessionExpiryInterval: 600 };
        const options = { clientId, protocolVersion, clean, properties, reconnectPeriod: 100 };
        const client = mqtt.connect(`mqtt://127.0.0.1:${link.port}`, options).on('error', () => {});
        client.once('connect', () => ready++);
        onTestFinished(() => client.endAsync());
        senders.set(clientId, (payload) => client.publish(`fleet/${clientId}`, payload, { qos }));
      }
      const name = `mosquitto-${protocolVersion}-${qos}`;
      const flags = {
        h: '127.0.0.1',
        p: link.port,
        V: protocolVersion === 5 ? '5' : '311',
        q: qos,
        t: `fleet/${name}`,
      };
      const child = spawn('mosquitto_pub', [
        '-l',
        ...Object.entries(flags).flatMap(([flag, value]) => [`-${flag}`, `${value}`]),
      ]);
      onTestFinished(() => void child.kill('SIGKILL'));
      senders.set(name, (payload) => child.stdin.write(`${payload}\n`));
    }
  }
  const send = (step: string, times: number) => {
    for (const sender of senders.values()) for (let left = times; left > 0; left--) sender(JSON.stringify({ step }));
  };
  const sendersOf = (step: string) =>
    readRecords(file).flatMap((record) => (record.step === step ? [record.vehicle] : []));
  // Each client sends it behind all that it repeats.
  const mark = async (step: string) => {
    send(step, 1);
    await until(() => new Set(sendersOf(step)).size === senders.size, step);
  };
  await until(() => ready === 8 && link.connected === senders.size);
  await mark('start');
  for (const [step, interrupt] of [
    ['reconnect', link.cut],
    ['crash', crash],
  ] as const) {
    link.deaf = true;
    send(step, 3);
    await until(() => sendersOf(step).length >= 3 * senders.size, step);
    const interrupted = interrupt();
    link.cut();
    link.deaf = false;
    await interrupted;
    await mark(`after ${step}`);
  }
  const steps = ['start', ...Array(3).fill('reconnect'), 'after reconnect', ...Array(3).fill('crash'), 'after crash'];
  for (const name of senders.keys()) {
    expect(
      readRecords(file).flatMap(({ vehicle, step }) => (vehicle === name ? [step] : [])),
      name,
    ).toEqual(steps);
  }
}
