/** The `mqtt` table at an outside broker. Each connection starts with a clean session, and so is sent all rows. */

import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../base/errors.js';
import type { OpenContext, TableReader } from '../../connector/define.js';
import { type Connection, dial, resolveEndpoint } from '../../mqtt/connection.js';
import type { MqttConnectionSpec } from '../../mqtt/settings.js';
import { Wire } from '../../mqtt/wire.js';
import { toMqttFilter } from '../../workflow/topics.js';
import { RetainedRows } from './retained-rows.js';

/** MQTT does not mark the last retained message, so a pause of this length stands for that. */
const QUIET_MS = 1000;

export async function openRemoteTable(
  spec: Omit<MqttConnectionSpec, 'qos'> & { topic: string },
  { signal, log }: OpenContext,
): Promise<TableReader> {
  const endpoint = await resolveEndpoint(spec, 'SOURCE_FAILED');
  const connection = await dial(endpoint, {
    version: spec.version,
    keepalive: spec.keepalive,
    clientId: spec.clientId ?? `contraflow${randomBytes(6).toString('hex')}`,
    clean: true,
    wrap: (socket) => new Wire(socket),
    signal,
  });
  const filter = toMqttFilter(spec.topic);
  const rows = new RetainedRows(spec.topic, log);
  const lost = new AbortController();
  void connection.closed.then((cause) => lost.abort(new Error(`Lost the connection to ${endpoint.label}: ${cause}`)));
  const hangUp = (): void => void connection.end();
  signal.addEventListener('abort', hangUp);
  let loading: Promise<unknown> | undefined;
  return {
    async read(held) {
      signal.throwIfAborted();
      loading ??= Promise.race([load(connection, filter, rows, endpoint.label), connection.closed]);
      await loading.finally(() => lost.signal.throwIfAborted());
      if (rows.seemsLost(held)) throw new Error(`${endpoint.label} has no retained message under "${filter}"`);
      return rows.take();
    },
    close() {
      signal.removeEventListener('abort', hangUp);
      return connection.end();
    },
  };
}

/** Resolves once the retained messages have come. Later ones keep going to `rows`. */
async function load({ client, level }: Connection, filter: string, rows: RetainedRows, broker: string): Promise<void> {
  const topics = new Set<string>();
  let isLoading = true;
  client.on('message', (topic, payload, { retain }) => {
    // MQTT 3.1.1 clears the flag on all that is published after the subscription.
    if (level === 5 && !retain) return rows.passOver(topic, 'it is not retained');
    if (isLoading && retain) topics.add(topic);
    rows.set(topic, payload);
  });
  // At QoS 1, a broker drops what exceeds its queue for one client, which in Mosquitto is 1,000 messages.
  await client.subscribeAsync(filter, { qos: 0, rap: level === 5 }).catch((error) => {
    throw new Error(`${broker} refused the subscription to "${filter}": ${messageOf(error)}`);
  });
  for (let seen = -1; seen < topics.size; ) {
    seen = topics.size;
    await sleep(QUIET_MS);
    // Its answer comes after all that is on the way, so a stalled link does not pass for the end. Any answer will do.
    await client.unsubscribeAsync('contraflow/none').catch(() => {});
  }
  isLoading = false;
  topics.clear();
}
