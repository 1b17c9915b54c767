/** The MQTT source at an outside broker. It subscribes, and connects again for as long as it runs. */
import { Backoff } from '../../base/backoff.js';
import { messageOf } from '../../base/errors.js';
import { MAX_REMEMBERED_PACKETS } from '../../base/limits.js';
import type { ConnectorContext, Inlet } from '../../connector/connector.js';
import type { Listener } from '../../connector/define.js';
import { type Connection, dial, type Endpoint, resolveEndpoint, stableClientId } from '../../mqtt/connection.js';
import type { MqttSourceSpec } from '../../mqtt/settings.js';
import { briefly } from '../../mqtt/wire.js';
import { JournallingWire, type Session } from './journalling-wire.js';
import { Subscriptions } from './subscriptions.js';

const RECONNECT = { firstMs: 400, longestMs: 10_000, jitter: 0.5 };
/** A connection that lasted is followed by a quicker try. */
const AFTER_LASTING = { ...RECONNECT, firstMs: 200 };
const SHORTEST_PROBE_MS = 250;

export class RemoteSource implements Listener {
  private readonly stopping = new AbortController();
  private running: Promise<void> | undefined;
  private connection: Connection<JournallingWire> | undefined;
  private shortfall: string | undefined;

  constructor(
    private readonly spec: MqttSourceSpec,
    private readonly context: ConnectorContext,
  ) {}

  get unanswered(): boolean {
    return this.connection?.wire.unansweredFor(this.probeInterval) ?? false;
  }

  /** Short enough for a half-open link to show before the source would count as idle. */
  private get probeInterval(): number {
    return Math.max(SHORTEST_PROBE_MS, this.spec.idleTimeout / 4);
  }

  async start(inlet: Inlet): Promise<void> {
    const endpoint = await resolveEndpoint(this.spec, 'SOURCE_FAILED');
    this.running = this.stayConnected(endpoint, inlet);
  }

  async close(): Promise<void> {
    this.stopping.abort();
    await this.hangUp();
    await briefly(Promise.resolve(this.running));
  }

  private async stayConnected(endpoint: Endpoint, inlet: Inlet): Promise<void> {
    const { signal } = this.stopping;
    let backoff = new Backoff(RECONNECT);
    while (!signal.aborted) {
      const began = Date.now();
      const problem = await this.serve(endpoint, inlet).catch(messageOf);
      if (signal.aborted) return;
      inlet.connected(false, problem);
      await this.hangUp();
      // Only a connection that lasted resets the delay: two clients with one id throw each other out at once.
      if (Date.now() - began > RECONNECT.longestMs) backoff = new Backoff(AFTER_LASTING);
      await backoff.wait(signal);
      // Or each new connection would add its share to a journal that is full.
      if (!signal.aborted) await this.connection?.wire.settled;
    }
  }

  /** Runs one connection, and gives the reason that it ended. */
  private async serve(endpoint: Endpoint, inlet: Inlet): Promise<string> {
    const { spec, context } = this;
    const clientId = spec.clientId ?? stableClientId(context);
    const subscriptions = new Subscriptions(spec, clientId, endpoint.label, inlet, context.log);
    const session: Session = {
      vet: (topic, resumed) => subscriptions.vet(topic, resumed),
      begin(resumed) {
        if (!resumed) subscriptions.sessionBegan();
        return inlet.sender(clientId, resumed);
      },
    };
    const expiry = Math.min(Math.ceil(spec.sessionExpiry / 1000), 0xffffffff);
    const connection = await dial(endpoint, {
      version: spec.version,
      keepalive: spec.keepalive,
      clientId,
      clean: expiry === 0,
      properties: { receiveMaximum: MAX_REMEMBERED_PACKETS, sessionExpiryInterval: expiry },
      wrap: (socket, level) => new JournallingWire(socket, level, inlet, session),
      signal: this.stopping.signal,
    });
    this.connection = connection;
    if (this.stopping.signal.aborted) await this.hangUp();
    watchPings(connection);
    probeWhileQuiet(connection, this.probeInterval);
    const lost = connection.closed.then((cause) => `Lost the connection to ${endpoint.label}: ${cause}`);
    const downgrade = await Promise.race([subscriptions.establish(connection), lost]).catch((error) => {
      if (connection.wire.destroyed) return lost;
      throw error;
    });
    if (connection.wire.destroyed) return lost;
    const kept = connection.connack.properties?.sessionExpiryInterval ?? expiry;
    const shortened =
      kept < expiry &&
      `${endpoint.label} keeps the session for only ${kept} s, and not ${expiry} s, so a longer stop loses messages`;
    this.report([downgrade, shortened].filter(Boolean).join('; ') || undefined, inlet);
    return lost;
  }

  private report(shortfall: string | undefined, inlet: Inlet): void {
    if (shortfall && shortfall !== this.shortfall) {
      this.context.log.warn({ problem: shortfall }, 'The broker grants less than the source asks for');
    }
    this.shortfall = shortfall;
    inlet.connected(true, shortfall);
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
function watchPings({ client, wire, closed }: Connection<JournallingWire>): void {
  if (client.keepalive === 0) return;
  client.on('packetsend', ({ cmd }) => cmd === 'pingreq' && wire.pinged());
  const period = client.keepalive * 500;
  const timer = setInterval(() => {
    if (!wire.writable || !wire.busyWithin(period)) return;
    client.sendPing();
    client.reschedulePing(true);
  }, period);
  void closed.then(() => clearInterval(timer));
}

/** An answer to a ping tells a quiet feed from a half-open link. */
function probeWhileQuiet({ client, wire, closed }: Connection<JournallingWire>, interval: number): void {
  if (client.keepalive === 0) return;
  const timer = setInterval(
    () => {
      if (wire.writable && !wire.busyWithin(interval) && !wire.unansweredFor(0)) client.sendPing();
    },
    Math.min(interval, client.keepalive * 1000),
  );
  void closed.then(() => clearInterval(timer));
}
