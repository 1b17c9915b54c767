/** The MQTT source at an outside broker. It subscribes, and connects again for as long as it runs. */

import { createHash } from 'node:crypto';
import { finished } from 'node:stream/promises';
import { Backoff } from '../../base/backoff.js';
import { messageOf } from '../../base/errors.js';
import { MAX_REMEMBERED_PACKETS } from '../../base/limits.js';
import type { ConnectorContext, Inlet, Listener } from '../../connector/define.js';
import { type Connection, dial, type Endpoint, resolveEndpoint, stableClientId } from '../../mqtt/connection.js';
import type { MqttSourceSpec } from '../../mqtt/settings.js';
import { briefly } from '../../mqtt/wire.js';
import type { Logger } from '../../telemetry/logger.js';
import { disjointFilters, filtersOverlap, toMqttFilter, topicMatcher } from '../../workflow/topics.js';
import { JournallingWire, type Session } from './journalling-wire.js';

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

const RETAINED_IF_NEW = 1;
/** By when a resumed session's queue has come: if it has sent nothing, and if it has. */
const SILENT_MS = 1000;
const BUSY_MS = 60_000;
const LEFT_OVER =
  "The topic matches none of the source's: the broker queued it for a subscription that the source once had. " +
  'If more keep coming, set a new `clientId` to start a fresh session.';

type TopicMatcher = ReturnType<typeof topicMatcher>;

interface SessionNote {
  /** Digests, since either may come from a secret. */
  client: string;
  broker: string;
  /** Subscribed, so their retained messages have come. */
  filters: string[];
  /** Asked for, with no answer seen. */
  adding: string[];
  /** Set when the session holds exactly `filters`, all at this QoS. */
  qos?: number;
}

const digestOf = (text: string): string => createHash('sha256').update(text).digest('base64url').slice(0, 16);

/**
 * Keeps the session at the broker subscribed to the source's filters and no others. MQTT cannot list a session's
 * filters, so the source keeps a note of them, and writes it before it asks for a change.
 */
class Subscriptions {
  private readonly filters: string[];
  /** Whether the filters also bring topics that the source does not list. */
  private readonly wider: boolean;
  private readonly listed: TopicMatcher;
  private readonly subscribed: TopicMatcher;
  private readonly session: Pick<SessionNote, 'client' | 'broker'>;

  constructor(
    private readonly spec: MqttSourceSpec,
    clientId: string,
    private readonly broker: string,
    private readonly inlet: Inlet,
    private readonly log: Logger,
  ) {
    this.filters = disjointFilters(spec.topic);
    this.wider = this.filters.some((filter) => !spec.topic.map(toMqttFilter).includes(filter));
    this.listed = topicMatcher(spec.topic);
    this.subscribed = topicMatcher(this.filters);
    this.session = { client: digestOf(clientId), broker: digestOf(broker) };
  }

  /** See `Session.vet`. */
  vet(bytes: Buffer, resumed: boolean): string | false | undefined {
    if (!resumed && !this.wider) return undefined;
    const topic = bytes.toString();
    if (this.listed(topic)) return undefined;
    return this.subscribed(topic) ? false : LEFT_OVER;
  }

  /** The broker has begun an empty session. */
  sessionBegan(): void {
    const { filters, broker } = this.noted;
    if (filters.length > 0 && broker === this.session.broker && this.spec.sessionExpiry > 0) {
      this.log.warn({ broker: this.broker }, 'The broker lost the session, and any messages queued in it');
    }
    this.note({ filters: [], adding: [] });
  }

  /** Gives what the broker granted less of than was asked, if anything. Throws if it refuses. */
  async establish(connection: Connection<JournallingWire>): Promise<string | undefined> {
    const { filters, adding, qos, broker } = this.noted;
    const unchanged = qos === this.spec.qos && broker === this.session.broker && sameSet(filters, this.filters);
    // On 3.1.1, subscribing again brings the retained messages again, and they look like queued ones.
    if (unchanged && connection.level === 4) {
      this.subscribeAfterQueue(connection).catch((error) => connection.wire.fail(error));
      return undefined;
    }
    if (!unchanged) {
      this.note({ filters, adding: [...new Set([...adding, ...this.filters])] });
      await this.inlet.stored();
    }
    const removed = [...new Set([...filters, ...adding])].filter((filter) => !this.filters.includes(filter));
    const downgraded = await this.change(connection, filters, removed);
    if (this.spec.sessionExpiry > 0) {
      this.note({ filters: this.filters, adding: [], qos: downgraded ? undefined : this.spec.qos });
    }
    return downgraded && `${this.broker} granted only QoS 0 for "${downgraded}", so its messages can be lost`;
  }

  private get noted(): SessionNote {
    const note = JSON.parse(this.inlet.note ?? 'null') as SessionNote | null;
    return note?.client === this.session.client ? note : { ...this.session, filters: [], adding: [] };
  }

  private note(held: Omit<SessionNote, 'client' | 'broker'>): void {
    this.inlet.note = JSON.stringify({ ...this.session, ...held } satisfies SessionNote);
  }

  /** The note can be wrong: it may come from a backup, and the broker may have gone back to an old save. */
  private async subscribeAfterQueue(connection: Connection<JournallingWire>): Promise<void> {
    const { wire } = connection;
    await sleepUnlessClosed(wire, SILENT_MS);
    if (wire.received > 0) await sleepUnlessClosed(wire, BUSY_MS);
    if (wire.writable && !wire.sawRetained) await this.change(connection, this.filters, []);
  }

  /** Gives a filter that was granted a lower QoS. Old filters go only after the new are there, so nothing is missed. */
  private async change(
    { client, level, wire }: Connection<JournallingWire>,
    held: string[],
    removed: string[],
  ): Promise<string | undefined> {
    const overlapping = (old: string[]): string[] =>
      old.filter((filter) => this.filters.some((wanted) => filtersOverlap(wanted, filter)));
    const replaced = overlapping(removed);
    if (replaced.length > 0 || (level === 4 && overlapping(held).length > 0)) await wire.caughtUp();
    // Some 3.1.1 brokers leave RETAIN set on queued messages, of which more may follow.
    if (held.length > 0 && (level === 5 || !wire.sawRetained)) wire.skipRetained = topicMatcher(held);
    if (replaced.length > 0) wire.expectCopies(topicMatcher(replaced), removed.length);

    const refused = (what: string) => (error: unknown) => {
      throw new Error(`${this.broker} refused ${what}: ${messageOf(error)}`);
    };
    const grants = this.filters.map((filter) =>
      client
        .subscribeAsync(filter, { qos: this.spec.qos, rh: RETAINED_IF_NEW })
        .catch(refused(`the subscription to "${filter}"${this.whyWider(filter)}`)),
    );
    const removals = removed.map((filter) =>
      client.unsubscribeAsync(filter).catch(refused(`to end the subscription to "${filter}"`)),
    );
    const [granted] = await Promise.all([Promise.all(grants), Promise.all(removals)]);
    return granted.flat().find(({ qos }) => qos < this.spec.qos)?.topic;
  }

  private whyWider(filter: string): string {
    const listed = this.spec.topic.some((pattern) => toMqttFilter(pattern) === filter);
    return listed ? '' : ', which stands for topics of the source that overlap';
  }
}

function sleepUnlessClosed(wire: JournallingWire, milliseconds: number): Promise<void> {
  return finished(wire, { signal: AbortSignal.timeout(milliseconds) }).catch(() => {});
}

function sameSet(a: string[], b: string[]): boolean {
  return a.length === b.length && a.every((item) => b.includes(item));
}
