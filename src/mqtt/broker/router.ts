/** The embedded broker's side towards subscribers: who gets which message, and what is kept for them. */
import type { ISubscription } from 'mqtt-packet';
import { inMib, MAX_RETAINED_BYTES, MAX_SUBSCRIPTION_BYTES, tooLarge } from '../../base/limits.js';
import type { Logger } from '../../telemetry/logger.js';
import { covers, isValidFilter, isValidTopic } from '../../workflow/topics.js';
import { isStandIn } from '../frames.js';
import type { BrokerGate, ClientLog } from './gate.js';
import { REASON } from './packets.js';
import {
  AFTER_TRIM,
  hasExpired,
  type Message,
  ofHeaviestUser,
  type Publication,
  type Session,
  subscriptionSize,
  toMessage,
} from './session.js';
import { Sessions } from './sessions.js';
import { BrokerStore, type Change } from './store.js';

/** MQTT 5's Retain Handling. */
const RETAINED_IF_NEW = 1;
const NO_RETAINED = 2;

export class Router {
  readonly sessions: Sessions;
  private readonly retained: RetainedMessages;
  private store: BrokerStore | undefined;

  constructor(
    private gate: BrokerGate,
    private readonly log: ClientLog,
  ) {
    const record = (change: Change): void => this.store?.record(change);
    this.sessions = new Sessions(record, log);
    this.retained = new RetainedMessages(record, log);
  }

  /** Takes up what the folder holds, and keeps it up to date. */
  async keepIn(folder: string, logger: Logger): Promise<void> {
    const { sessions, retained } = this;
    const store = new BrokerStore(folder, () => [...sessions.snapshot(), ...retained.snapshot()], logger);
    await store.open((change) => (change.type === 'retain' ? retained.set(change.message) : sessions.replay(change)));
    this.store = store;
    sessions.resume();
    this.guardWith(this.gate);
  }

  /** Takes from each session what its user may not read under these rules. */
  guardWith(gate: BrokerGate): void {
    this.gate = gate;
    const { sessions } = this;
    for (const session of sessions.all()) {
      const lost = [...session.subscriptions.keys()].filter((filter) => !gate.maySubscribe(session.user, filter));
      const unreadable = [...session.queue].filter(
        ([, { message }]) => !gate.maySubscribe(session.user, message.topic),
      );
      for (const [number] of unreadable) sessions.queues.remove(session, number);
      for (const filter of lost) sessions.unsubscribe(session, filter);
      // MQTT cannot take a subscription back. A client that connects again subscribes again, and is told.
      if (lost.length > 0 || !gate.knows(session.user)) session.client?.close(REASON.notAuthorized);
      if (!gate.knows(session.user) || (lost.length > 0 && session.subscriptions.size === 0)) sessions.end(session);
    }
  }

  /** `answer` is given a code for each filter, before any message is sent for one. */
  subscribe(session: Session, wanted: ISubscription[], answer: (codes: number[]) => void): void {
    const deliveries: (() => void)[] = [];
    const codes = wanted.map(({ topic: filter, nl: noLocal, rap: retainAsPublished, rh, ...asked }) => {
      const refusal = this.refusal(session, filter);
      if (refusal) {
        this.log.warn(session.facts, `The embedded broker refused a subscription to "${filter}": ${refusal.cause}`);
        return refusal.code;
      }
      const qos = asked.qos > 0 ? 1 : 0;
      const skipsRetained = rh === NO_RETAINED || (rh === RETAINED_IF_NEW && session.subscriptions.has(filter));
      this.sessions.subscribe(session, filter, { qos, noLocal, retainAsPublished });
      deliveries.push(() => {
        this.sessions.catchUp(session, filter);
        for (const message of skipsRetained ? [] : this.retained.matching(filter)) {
          this.sessions.queues.add(message, [{ session, qos: message.qos > 0 ? qos : 0, retain: true }]);
        }
      });
      return qos;
    });
    answer(codes);
    for (const deliver of deliveries) deliver();
    void this.stored();
  }

  /** Gives `watcher` each retained message, now and as it is set or cleared, until what it returns is called. */
  watchRetained(watcher: (message: Message) => void): () => void {
    return this.retained.watch(watcher);
  }

  /** Gives the reason code. */
  unsubscribe(session: Session, filter: string): number {
    return this.sessions.unsubscribe(session, filter) ? REASON.success : REASON.noSubscriptionExisted;
  }

  /** Sends a message to subscribers, and not to sources. Gives the sessions that it was queued for. */
  forward(publication: Publication, sender?: Session): Iterable<Session> {
    if (isStandIn(publication.payload)) {
      const message = `${tooLarge(`A message on "${publication.topic}"`)}, and reaches no subscriber`;
      this.log.warn(sender?.facts ?? {}, message);
      return [];
    }
    if (publication.retain) {
      this.retained.set(toMessage(publication, sender?.user));
      this.retained.makeRoom();
    }
    return this.sessions.route(publication, sender);
  }

  /** Resolves once a crash would lose none of them: each is on its way to the subscriber, or on disk. */
  async deliver(publications: Publication[]): Promise<void> {
    const sessions = new Set(publications.flatMap((publication) => [...this.forward(publication)]));
    const kept = publications.some(({ retain }) => retain) || [...sessions].some(({ lasting }) => lasting);
    await Promise.all([kept && this.stored(), ...[...sessions].map(({ client }) => client?.sent())]);
  }

  async stored(): Promise<void> {
    await this.store?.sync();
  }

  passSecond(): void {
    this.sessions.passSecond();
    this.store?.snapshotIfDue();
  }

  /** Call it before the clients are disconnected, so that their sessions are stored as they were. */
  async close(): Promise<void> {
    await this.store?.close();
  }

  private refusal(session: Session, filter: string): { code: number; cause: string } | undefined {
    const { user = '', subscriptions, subscriptionBytes } = session;
    if (!isValidFilter(filter)) return { code: REASON.invalidFilter, cause: 'it is not a topic filter' };
    if (filter.startsWith('$share/')) return { code: REASON.noSharedSubscriptions, cause: 'it has no shared ones' };
    if (!this.gate.maySubscribe(session.user, filter)) {
      const remedy = this.gate.remedy(user, 'subscribe', filter);
      return { code: REASON.notAuthorized, cause: `it is not within the user's subscribe list. ${remedy}` };
    }
    if (subscriptions.has(filter) || subscriptionBytes + subscriptionSize(filter) <= MAX_SUBSCRIPTION_BYTES)
      return undefined;
    const cause = `the client's subscriptions take more than the limit of ${inMib(MAX_SUBSCRIPTION_BYTES)}`;
    return { code: REASON.quotaExceeded, cause };
  }
}

/** The embedded broker's retained messages, within a budget. */
class RetainedMessages {
  /** By topic, with the one that has gone longest without an update first. */
  private readonly messages = new Map<string, Message>();
  private readonly watchers = new Set<(message: Message) => void>();
  private bytes = 0;

  constructor(
    private readonly record: (change: Change) => void,
    private readonly log: ClientLog,
  ) {}

  /** An empty payload clears the topic. */
  set(message: Message): void {
    this.bytes -= this.messages.get(message.topic)?.size ?? 0;
    this.messages.delete(message.topic);
    if (message.payload.length > 0) {
      this.messages.set(message.topic, message);
      this.bytes += message.size;
    }
    this.record({ type: 'retain', message });
    for (const watcher of this.watchers) watcher(message);
  }

  watch(watcher: (message: Message) => void): () => void {
    for (const message of this.messages.values()) if (!hasExpired(message)) watcher(message);
    this.watchers.add(watcher);
    return () => void this.watchers.delete(watcher);
  }

  matching(filter: string): Message[] {
    const candidates = isValidTopic(filter) ? [this.messages.get(filter) ?? []].flat() : [...this.messages.values()];
    return candidates.filter((message) => covers(filter, message.topic) && !hasExpired(message));
  }

  makeRoom(): void {
    if (this.bytes <= MAX_RETAINED_BYTES) return;
    const isOver = (): boolean => this.bytes > MAX_RETAINED_BYTES * AFTER_TRIM;
    while (isOver()) {
      const messages = ofHeaviestUser(this.messages.values(), ({ size }) => size);
      for (const message of messages) if (isOver()) this.set({ ...message, payload: Buffer.alloc(0) });
      this.log.warn(
        { user: messages[0].user },
        `The embedded broker drops the oldest retained messages, since they take more than the limit of ${inMib(MAX_RETAINED_BYTES)}`,
      );
    }
  }

  *snapshot(): Generator<Change> {
    for (const message of this.messages.values()) yield { type: 'retain', message };
  }
}
