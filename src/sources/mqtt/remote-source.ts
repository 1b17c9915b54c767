import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../errors.js';
import { briefly } from '../../mqtt/briefly.js';
import { type Connection, dial, stableClientId } from '../../mqtt/connection.js';
import { type Endpoint, resolveEndpoint } from '../../mqtt/endpoint.js';
import type { ConnectorContext, Inlet, LiveSource } from '../../runtime/connectors.js';
import type { MqttSourceSpec } from '../../workflow/spec.js';
import { toMqttFilter, topicMatcher } from '../../workflow/topic-pattern.js';
import { JournallingWire } from './journalling-wire.js';

const RECEIVE_MAXIMUM = 32_768;
const FIRST_RETRY_MS = 200;
const LAST_RETRY_MS = 10_000;
const RETAINED_IF_NEW = 1;
const LEFT_OVER =
  "The topic matches none of the source's: the broker's session still holds an earlier subscription. " +
  'Set a new `clientId` to start a fresh session.';

/** Subscribes at an outside broker, and connects again for as long as it runs. */
export class RemoteSource implements LiveSource {
  readonly kind = 'live';
  private readonly stopping = new AbortController();
  private running: Promise<void> | undefined;
  private connection: Connection<JournallingWire> | undefined;
  private subscribed = false;

  constructor(
    private readonly spec: MqttSourceSpec,
    private readonly context: ConnectorContext,
  ) {}

  async start(inlet: Inlet): Promise<void> {
    const endpoint = await resolveEndpoint(this.spec, 'SOURCE_FAILED');
    this.running = this.stayConnected(endpoint, inlet);
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await this.hangUp();
    await briefly(Promise.resolve(this.running));
  }

  private async stayConnected(endpoint: Endpoint, inlet: Inlet): Promise<void> {
    const { signal } = this.stopping;
    let delay = FIRST_RETRY_MS;
    while (!signal.aborted) {
      const began = Date.now();
      const problem = await this.serve(endpoint, inlet).catch(messageOf);
      if (signal.aborted) return;
      inlet.connected(false, problem);
      await this.hangUp();
      // Only a connection that lasted resets the delay: two clients with one id throw each other out at once.
      delay = Date.now() - began > LAST_RETRY_MS ? FIRST_RETRY_MS : Math.min(delay * 2, LAST_RETRY_MS);
      await sleep(delay * (0.5 + Math.random() / 2), undefined, { signal }).catch(() => {});
      // Or each new connection would add its share to a journal that is full.
      if (!signal.aborted) await this.connection?.wire.settled;
    }
  }

  /** Runs one connection, and gives the reason that it ended. */
  private async serve(endpoint: Endpoint, inlet: Inlet): Promise<string> {
    const { spec } = this;
    const matches = topicMatcher(spec.topic);
    const vet = (topic: string): string | undefined => (matches(topic) ? undefined : LEFT_OVER);
    const connection = await dial(endpoint, {
      version: spec.version,
      keepalive: spec.keepalive,
      clientId: spec.clientId ?? stableClientId(this.context),
      clean: spec.sessionExpiry === 0,
      properties: {
        receiveMaximum: RECEIVE_MAXIMUM,
        sessionExpiryInterval: Math.min(Math.ceil(spec.sessionExpiry / 1000), 0xffffffff),
      },
      wrap: (socket, level) => new JournallingWire(socket, level, inlet, vet),
      signal: this.stopping.signal,
    });
    this.connection = connection;
    if (this.stopping.signal.aborted) await this.hangUp();
    keepAliveWhileBusy(connection);
    const lost = connection.closed.then((cause) => `Lost the connection to ${endpoint.label}: ${cause}`);
    const problem = await Promise.race([this.subscribe(connection, endpoint), lost]);
    if (connection.wire.destroyed) return lost;
    if (problem) return problem;
    inlet.connected(true);
    return lost;
  }

  /** A session from before this start may have other topics, so only one that we subscribed is trusted. */
  private async subscribe(connection: Connection<JournallingWire>, endpoint: Endpoint): Promise<string | undefined> {
    const { client, connack, level, wire } = connection;
    if (this.subscribed && !connack.sessionPresent) {
      this.subscribed = false;
      if (this.spec.sessionExpiry > 0) {
        this.context.log.warn({ broker: endpoint.label }, 'The broker lost the session, and any messages queued in it');
      }
    }
    if (this.subscribed) return undefined;
    wire.skipRetained = level === 4 && connack.sessionPresent;
    for (const filter of new Set(this.spec.topic.map(toMqttFilter))) {
      try {
        await client.subscribeAsync(filter, { qos: this.spec.qos, rh: RETAINED_IF_NEW });
      } catch (error) {
        return `${endpoint.label} refused the subscription to "${filter}": ${messageOf(error)}`;
      }
    }
    this.subscribed = true;
    return undefined;
  }

  private async hangUp(): Promise<void> {
    const { connection } = this;
    if (!connection || connection.wire.destroyed) return;
    connection.wire.stopTaking();
    await briefly(connection.wire.settled);
    await connection.end();
  }
}

/** MQTT.js gives up when a ping goes unanswered, but the answer may only be waiting behind a backlog. */
function keepAliveWhileBusy({ client, wire, closed }: Connection<JournallingWire>): void {
  if (client.keepalive === 0) return;
  const period = client.keepalive * 500;
  const timer = setInterval(() => {
    if (!wire.writable || !wire.busyWithin(period)) return;
    client.sendPing();
    client.reschedulePing(true);
  }, period);
  void closed.then(() => clearInterval(timer));
}
