import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';
import { connectAsync } from 'mqtt';
import { onTestFinished } from 'vitest';
import type { Ledger } from './ledger.js';

/** A client whose session outlasts a restart of its broker. */
export async function lastingClient(url: string, clientId: string) {
  const properties = { sessionExpiryInterval: 3600 };
  const client = await connectAsync(url, {
    clientId,
    protocolVersion: 5,
    clean: false,
    reconnectPeriod: 100,
    properties,
  });
  client.on('error', () => {});
  onTestFinished(() => client.endAsync());
  return client;
}

export async function receiveMqtt(url: string, ledger: Ledger) {
  const client = await lastingClient(url, 'ledger');
  client.on('message', (_topic, payload, { properties }) => {
    ledger.receive('mqtt', properties?.userProperties?.id as string, JSON.parse(payload.toString()));
  });
  await client.subscribeAsync('out/#', { qos: 1 });
}

/** While `hanging`, it reads requests, keeps nothing and never answers. */
export async function receiveHttp(ledger: Ledger) {
  const server = createServer(async (request, response) => {
    const batch = await json(request).catch(() => undefined);
    if (receiver.hanging) receiver.unanswered++;
    if (receiver.hanging || !Array.isArray(batch)) return;
    for (const { id, record } of batch) ledger.receive('http', id, record);
    response.end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  const receiver = { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, hanging: false, unanswered: 0 };
  return receiver;
}
