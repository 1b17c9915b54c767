import { randomBytes } from 'node:crypto';
import { ContraflowError } from '../base/errors.js';
import { dial } from './connection.js';
import { resolveEndpoint } from './endpoint.js';
import { PublishWindow } from './publish-window.js';
import { PublishingWire } from './publishing-wire.js';

export interface PublisherOptions {
  /** Left out: 1. */
  qos?: 0 | 1;
  username?: string;
  password?: string;
  /** The path of a PEM file. */
  ca?: string;
}

/** It does not reconnect: once the connection is lost or a message is refused, both methods reject. */
export interface Publisher {
  /** Resolves when the window had room for the message. Await it before the next, to keep order and bound memory. */
  publish(topic: string, payload: string | Uint8Array): Promise<void>;
  /** Resolves when every message is acknowledged. It disconnects either way. */
  end(): Promise<void>;
}

export async function connectPublisher(url: string, options: PublisherOptions = {}): Promise<Publisher> {
  const { qos = 1, username, password, ca } = options;
  const endpoint = await resolveEndpoint({ url, username, password, tls: ca ? { ca } : undefined }, 'BAD_REQUEST');
  const connection = await dial(endpoint, {
    clientId: `contraflow${randomBytes(6).toString('hex')}`,
    clean: true,
    keepalive: 60_000,
    wrap: (socket, level) => new PublishingWire(socket, level),
  });
  const window = new PublishWindow(connection, qos);
  let refused: string | undefined;
  const check = (): void => {
    const problem = refused ?? (window.loss && `Lost the connection to ${endpoint.label}: ${window.loss.cause}`);
    if (problem) throw new ContraflowError('UNREACHABLE', problem);
  };
  const drain = async (): Promise<void> => {
    for (; window.inFlight > 0; await window.progress()) check();
    if (refused) check();
  };
  return {
    async publish(topic, payload) {
      for (check(); window.inFlight >= window.size; check()) await window.progress();
      window.send({ topic, payload, qos: window.qos }, (refusal) => {
        refused ??= refusal && `${endpoint.label} refused "${topic}": ${refusal.cause}`;
      });
    },
    end: () => drain().finally(connection.end),
  };
}
