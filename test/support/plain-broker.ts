import { createServer, type Socket } from 'node:net';
import { Aedes } from 'aedes';
import { onTestFinished } from 'vitest';

/** An outside MQTT 3.1.1 broker on loopback that notes what clients publish. It closes when the test ends. */
export async function startPlainBroker() {
  const broker = await Aedes.createBroker();
  const received: { topic: string; payload: string; qos: number }[] = [];
  broker.authorizePublish = (_client, { topic, payload, qos }, done) => {
    received.push({ topic, payload: String(payload), qos });
    done(null);
  };
  const server = createServer((socket: Socket) => broker.handle(socket));
  await new Promise<void>((done) => server.listen(0, '127.0.0.1', done));
  const stop = async () => {
    await new Promise<void>((done) => broker.close(done));
    server.close();
  };
  onTestFinished(stop);
  return { url: `mqtt://127.0.0.1:${(server.address() as { port: number }).port}`, received, stop };
}
