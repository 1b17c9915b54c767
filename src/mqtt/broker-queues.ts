/** The messages that wait for the embedded broker's subscribers, within one budget for all of them. */
import { inMib, MAX_QUEUED_BYTES } from '../base/limits.js';
import type { ClientLog } from './broker-log.js';
import { AFTER_TRIM, type Message, ofHeaviestUser } from './broker-message.js';
import type { Session } from './broker-session.js';
import type { Change, Place } from './broker-store.js';

const PLACE_OVERHEAD = 128;

export interface Recipient {
  session: Session;
  qos: 0 | 1;
  retain: boolean;
}

export class Queues {
  private bytes = 0;
  /** In how many queues each message is. Its size counts once. */
  private readonly shares = new Map<Message, number>();
  private readonly sessions = new Set<Session>();

  constructor(
    private readonly record: (change: Change) => void,
    private readonly log: ClientLog,
  ) {}

  add(message: Message, recipients: Recipient[]): void {
    const places: Place[] = [];
    for (const { session, qos, retain } of recipients) {
      const place = { session: session.id, number: session.next, qos, retain };
      const stored = session.lasting && (qos > 0 || !session.client);
      this.put(session, message, place, stored, false);
      if (stored) places.push(place);
    }
    if (places.length > 0) this.record({ type: 'queue', message, places });
    for (const { session } of recipients) session.client?.wake();
    if (this.bytes > MAX_QUEUED_BYTES) this.makeRoom();
  }

  restore(session: Session, message: Message, place: Place): void {
    this.put(session, message, place, true, true);
  }

  remove(session: Session, number: number): void {
    if (this.take(session, number)) this.record({ type: 'dequeue', session: session.id, number });
  }

  /** For a session that ends, which the store is told as a whole. */
  clear(session: Session): void {
    for (const number of session.queue.keys()) this.take(session, number);
  }

  *snapshot(): Generator<Change> {
    const placesOf = new Map<Message, Place[]>();
    for (const session of this.sessions) {
      for (const [number, { message, qos, retain, stored }] of session.queue) {
        if (!stored) continue;
        const places = placesOf.get(message) ?? [];
        places.push({ session: session.id, number, qos, retain });
        placesOf.set(message, places);
      }
    }
    for (const [message, places] of placesOf) yield { type: 'queue', message, places };
  }

  private put(
    session: Session,
    message: Message,
    { number, qos, retain }: Place,
    stored: boolean,
    sent: boolean,
  ): void {
    const shares = this.shares.get(message) ?? 0;
    this.shares.set(message, shares + 1);
    this.bytes += PLACE_OVERHEAD + (shares === 0 ? message.size : 0);
    session.put(number, { message, qos, retain, stored, sent });
    this.sessions.add(session);
  }

  /** Says whether the store has it. */
  private take(session: Session, number: number): boolean {
    const queued = session.take(number);
    if (!queued) return false;
    const shares = (this.shares.get(queued.message) as number) - 1;
    if (shares > 0) this.shares.set(queued.message, shares);
    else this.shares.delete(queued.message);
    this.bytes -= PLACE_OVERHEAD + (shares === 0 ? queued.message.size : 0);
    if (session.queue.size === 0) this.sessions.delete(session);
    return queued.stored;
  }

  /** Long queues are shortened alike, as a message that they share takes its room until it has left them all. */
  private makeRoom(): void {
    const target = MAX_QUEUED_BYTES * AFTER_TRIM;
    while (this.bytes > target) {
      const sessions = ofHeaviestUser(this.sessions, ({ queuedBytes }) => queuedBytes);
      const kept = AFTER_TRIM * sessions.reduce((most, { queuedBytes }) => Math.max(most, queuedBytes), 0);
      for (const session of sessions.filter(({ queuedBytes }) => queuedBytes > kept)) {
        while (session.queuedBytes > kept) this.remove(session, session.oldest);
        const limit = inMib(MAX_QUEUED_BYTES);
        this.log.warn(
          session.facts,
          `The embedded broker drops the oldest messages for a subscriber that is offline or does not read, since its queues hold more than the limit of ${limit}`,
        );
      }
    }
  }
}
