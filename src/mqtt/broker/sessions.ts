/** The embedded broker's sessions. A client id is its user's own, so no user can take over another's session. */
import { inMib, MAX_OFFLINE_SESSION_BYTES } from '../../base/limits.js';
import { covers } from '../../workflow/topics.js';
import type { ClientLog } from './gate.js';
import { REASON } from './packets.js';
import { Queues, type Recipient } from './queues.js';
import {
  AFTER_TRIM,
  hasAssignedId,
  NEVER_EXPIRES,
  ofHeaviestUser,
  type Publication,
  Session,
  type SessionFacts,
  type Subscription,
  subscriptionSize,
  toMessage,
  type Will,
} from './session.js';
import type { Change } from './store.js';

/** How long a clean session that a stop cut off waits for its client. Clients try again within this time. */
const INTERRUPTED_SECONDS = 120;

const nameOf = ({ user, clientId }: SessionFacts): string => JSON.stringify([user, clientId]);

export class Sessions {
  readonly queues: Queues;
  private readonly byId = new Map<number, Session>();
  /** Without the interrupted ones, which no client resumes. */
  private readonly byName = new Map<string, Session>();
  /** Oldest first, each with the size that it counts for. */
  private readonly offline = new Map<Session, number>();
  private offlineBytes = 0;
  private readonly filters = new FilterTree<Session, Subscription>();
  private lastId = 0;

  constructor(
    private readonly record: (change: Change) => void,
    private readonly log: ClientLog,
  ) {
    this.queues = new Queues(record, log);
  }

  all(): Session[] {
    return [...this.byId.values()];
  }

  /** Closes the connection that has the session, if there is one. */
  open(facts: SessionFacts, cleanStart: boolean): { session: Session; resumed: boolean } {
    this.byName.get(nameOf(facts))?.client?.close(REASON.sessionTakenOver);
    const old = this.byName.get(nameOf(facts));
    if (old && cleanStart) this.end(old);
    const session = old && !cleanStart ? old : this.create(this.lastId + 1, facts);
    this.countOnline(session);
    session.will = undefined;
    this.setExpiry(session, facts.expiry);
    if (session.lasting && !session.stored) this.store(session);
    return { session, resumed: session === old };
  }

  setExpiry(session: Session, expiry: number): void {
    if (expiry === session.facts.expiry) return;
    session.facts = { ...session.facts, expiry };
    if (session.stored) this.store(session);
  }

  /** Its client is gone. */
  leave(session: Session, will?: Will): void {
    session.client = undefined;
    session.will = will;
    if (!session.lasting) {
      this.end(session);
      return;
    }
    if (will?.delaySeconds === 0) publishWill(session);
    session.offlineSeconds = 0;
    this.offline.set(session, session.size);
    this.offlineBytes += session.size;
    if (this.offlineBytes > MAX_OFFLINE_SESSION_BYTES) this.makeRoom();
  }

  end(session: Session): void {
    if (!this.byId.delete(session.id)) return;
    if (this.byName.get(nameOf(session.facts)) === session) this.byName.delete(nameOf(session.facts));
    this.countOnline(session);
    for (const filter of session.subscriptions.keys()) this.filters.delete(filter, session);
    this.queues.clear(session);
    if (session.stored) this.record({ type: 'end', session: session.id });
    publishWill(session);
  }

  subscribe(session: Session, filter: string, subscription: Subscription): void {
    if (!session.stored) this.store(session);
    if (!session.subscriptions.has(filter)) session.subscriptionBytes += subscriptionSize(filter);
    session.subscriptions.set(filter, subscription);
    this.filters.set(filter, session, subscription);
    this.record({ type: 'subscribe', session: session.id, filter, subscription });
  }

  /** Says whether it was subscribed. */
  unsubscribe(session: Session, filter: string): boolean {
    if (!session.subscriptions.delete(filter)) return false;
    session.subscriptionBytes -= subscriptionSize(filter);
    this.filters.delete(filter, session);
    this.record({ type: 'unsubscribe', session: session.id, filter });
    return true;
  }

  /** Gives a client that subscribes again what was published while the broker's stop kept it away. */
  catchUp(session: Session, filter: string): void {
    const wasItsOwn = ({ facts }: Session): boolean =>
      Boolean(facts.interrupted) &&
      facts.user === session.user &&
      (hasAssignedId(facts) || facts.clientId === session.facts.clientId);
    const old = [...this.filters.keysOf(filter)].find(wasItsOwn);
    if (!old) return;
    for (const [number, { message, qos, retain }] of [...old.queue].sort(([a], [b]) => a - b)) {
      if (!covers(filter, message.topic)) continue;
      this.queues.remove(old, number);
      this.queues.add(message, [{ session, qos, retain }]);
    }
    this.unsubscribe(old, filter);
    if (old.subscriptions.size === 0) this.end(old);
  }

  /** Queues it once for each session that subscribes, however many of its filters match. Gives those sessions. */
  route(publication: Publication, sender?: Pick<Session, 'id' | 'user'>): Iterable<Session> {
    const recipients = new Map<Session, Recipient>();
    for (const [session, subscription] of this.filters.match(publication.topic)) {
      if (subscription.noLocal && session.id === sender?.id) continue;
      const qos = publication.qos > 0 ? subscription.qos : 0;
      if (qos === 0 && !session.client && !session.facts.interrupted) continue;
      if (qos < (recipients.get(session)?.qos ?? 0)) continue;
      recipients.set(session, { session, qos, retain: publication.retain && Boolean(subscription.retainAsPublished) });
    }
    if (recipients.size > 0) this.queues.add(toMessage(publication, sender?.user), [...recipients.values()]);
    return recipients.keys();
  }

  wants(topic: string): boolean {
    for (const _subscription of this.filters.match(topic)) return true;
    return false;
  }

  /** Time is counted and not read from a clock, so that neither a clock step nor a stop ends a session. */
  passSecond(): void {
    for (const session of this.offline.keys()) {
      session.offlineSeconds++;
      if (session.will && session.offlineSeconds > session.will.delaySeconds) publishWill(session);
      if (session.facts.expiry !== NEVER_EXPIRES && session.offlineSeconds > session.facts.expiry) this.end(session);
    }
  }

  *snapshot(): Generator<Change> {
    for (const { id: session, stored, facts, subscriptions } of this.byId.values()) {
      if (stored) yield { type: 'open', session, facts };
      for (const [filter, subscription] of subscriptions) yield { type: 'subscribe', session, filter, subscription };
    }
    yield* this.queues.snapshot();
  }

  replay(change: Exclude<Change, { type: 'retain' }>): void {
    if (change.type === 'queue') {
      for (const place of change.places) {
        const session = this.byId.get(place.session);
        if (session) this.queues.restore(session, change.message, place);
      }
      return;
    }
    const session = this.byId.get(change.session);
    if (change.type === 'open') {
      if (session) this.rename(session, change.facts);
      else this.create(change.session, change.facts).stored = true;
    } else if (!session) return;
    else if (change.type === 'end') this.end(session);
    else if (change.type === 'subscribe') this.subscribe(session, change.filter, change.subscription);
    else if (change.type === 'unsubscribe') this.unsubscribe(session, change.filter);
    else this.queues.remove(session, change.number);
  }

  /** After the replay, when none has a client. */
  resume(): void {
    for (const session of this.all()) {
      if (!session.lasting && session.subscriptions.size > 0) {
        this.rename(session, { ...session.facts, interrupted: true, expiry: INTERRUPTED_SECONDS });
        this.store(session);
      }
      if (this.byId.has(session.id)) this.leave(session);
    }
  }

  private create(id: number, facts: SessionFacts): Session {
    const session = new Session(id, facts);
    this.lastId = Math.max(this.lastId, id);
    this.byId.set(id, session);
    if (!facts.interrupted) this.byName.set(nameOf(facts), session);
    return session;
  }

  private rename(session: Session, facts: SessionFacts): void {
    session.facts = facts;
    if (facts.interrupted && this.byName.get(nameOf(facts)) === session) this.byName.delete(nameOf(facts));
  }

  private store(session: Session): void {
    session.stored = true;
    this.record({ type: 'open', session: session.id, facts: session.facts });
  }

  private countOnline(session: Session): void {
    this.offlineBytes -= this.offline.get(session) ?? 0;
    this.offline.delete(session);
  }

  /** Those with no subscription go first, since no message waits for them. */
  private makeRoom(): void {
    const isOver = (): boolean => this.offlineBytes > MAX_OFFLINE_SESSION_BYTES * AFTER_TRIM;
    while (isOver()) {
      const sessions = ofHeaviestUser(this.offline.keys(), ({ size }) => size);
      sessions.sort((a, b) => Math.sign(a.subscriptions.size) - Math.sign(b.subscriptions.size));
      for (const session of sessions) if (isOver()) this.end(session);
      this.log.warn(
        { user: sessions[0].user },
        `The embedded broker ends the oldest offline sessions, since they take more than the limit of ${inMib(MAX_OFFLINE_SESSION_BYTES)}. A client that has a new id each time should ask for a clean session`,
      );
    }
  }
}

function publishWill(session: Session): void {
  const { will } = session;
  session.will = undefined;
  will?.publish();
}

interface Level<K, V> {
  below: Map<string, Level<K, V>>;
  entries: Map<K, V>;
}

const newLevel = <K, V>(): Level<K, V> => ({ below: new Map(), entries: new Map() });

/** Finds the filters that match a topic, in a time that does not grow with those that do not. */
export class FilterTree<K, V> {
  private readonly root = newLevel<K, V>();

  set(filter: string, key: K, value: V): void {
    let level = this.root;
    for (const name of filter.split('/')) {
      const next = level.below.get(name) ?? newLevel();
      level.below.set(name, next);
      level = next;
    }
    level.entries.set(key, value);
  }

  delete(filter: string, key: K): void {
    const names = filter.split('/');
    const path = this.pathTo(names);
    path[names.length]?.entries.delete(key);
    for (let depth = path.length - 1; depth > 0; depth--) {
      if (path[depth].entries.size + path[depth].below.size === 0) path[depth - 1].below.delete(names[depth - 1]);
    }
  }

  /** The keys with exactly this filter. */
  keysOf(filter: string): Iterable<K> {
    const names = filter.split('/');
    return this.pathTo(names)[names.length]?.entries.keys() ?? [];
  }

  match(topic: string): [K, V][] {
    const found: [K, V][] = [];
    if (this.root.below.size === 0) return found;
    const take = (level: Level<K, V> | undefined): void => {
      for (const entry of level?.entries ?? []) found.push(entry);
    };
    let levels = [this.root];
    for (const [at, name] of topic.split('/').entries()) {
      const wildcardsMatch = at > 0 || !name.startsWith('$');
      const next: Level<K, V>[] = [];
      for (const { below } of levels) {
        if (wildcardsMatch) take(below.get('#'));
        for (const level of [below.get(name), wildcardsMatch && below.get('+')]) if (level) next.push(level);
      }
      levels = next;
    }
    for (const level of levels) {
      take(level);
      take(level.below.get('#'));
    }
    return found;
  }

  /** The root, and as many of the named levels as exist. */
  private pathTo(names: string[]): Level<K, V>[] {
    const path = [this.root];
    for (const name of names) {
      const next = path[path.length - 1].below.get(name);
      if (!next) break;
      path.push(next);
    }
    return path;
  }
}
