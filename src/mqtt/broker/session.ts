/** What the embedded broker keeps for one client: its subscriptions, and the messages that wait for it. */
import { randomUUID } from 'node:crypto';
import type { IPublishPacket } from 'mqtt-packet';

/** MQTT 5's session expiry for "never", which is also what a lasting session has on 3.1.1. */
export const NEVER_EXPIRES = 0xffff_ffff;

const ASSIGNED_ID_PREFIX = 'contraflow-assigned-';
const SESSION_OVERHEAD = 1024;
/** What one level of a filter takes in the tree of subscriptions. */
const LEVEL_OVERHEAD = 512;

export interface SessionFacts {
  /** Left out on a broker with no users. */
  user?: string;
  clientId: string;
  /** In seconds after the client leaves. With 0 the session is clean, and with more it is lasting. */
  expiry: number;
  /** It was clean, and the broker's own stop cut it off. It queues for a while, until its client subscribes again. */
  interrupted?: boolean;
}

export interface Subscription {
  qos: 0 | 1;
  noLocal?: boolean;
  retainAsPublished?: boolean;
}

export interface Queued {
  message: Message;
  qos: 0 | 1;
  retain: boolean;
  /** It is in the broker's store. */
  stored: boolean;
  /** The client may have it already. */
  sent: boolean;
}

export interface Will {
  delaySeconds: number;
  size: number;
  publish(): void;
}

/** The connection of a session's client. */
export interface SessionClient {
  /** Sends what the session has queued. */
  wake(): void;
  /** Resolves once all that is queued by now has been sent, or the client is gone or takes nothing. */
  sent(): Promise<void>;
  close(reasonCode: number): void;
}

export function assignId(): string {
  return ASSIGNED_ID_PREFIX + randomUUID();
}

/** Its client began with no id. Some come back with the one that they were given, and some again with none. */
export function hasAssignedId({ clientId }: SessionFacts): boolean {
  return clientId.startsWith(ASSIGNED_ID_PREFIX);
}

export function subscriptionSize(filter: string): number {
  return 4 * filter.length + LEVEL_OVERHEAD * filter.split('/').length;
}

export class Session {
  client: SessionClient | undefined;
  /** Set while the client is gone and its will waits for its delay. */
  will: Will | undefined;
  offlineSeconds = 0;
  /** It is in the broker's store. */
  stored = false;
  readonly subscriptions = new Map<string, Subscription>();
  subscriptionBytes = 0;
  /** By number. The numbers lie from `oldest` up to `next`, with gaps. */
  readonly queue = new Map<number, Queued>();
  queuedBytes = 0;
  oldest = 0;
  next = 0;

  constructor(
    readonly id: number,
    public facts: SessionFacts,
  ) {}

  get user(): string | undefined {
    return this.facts.user;
  }

  get lasting(): boolean {
    return this.facts.expiry > 0;
  }

  /** Roughly the memory that it takes, without its queue. */
  get size(): number {
    return SESSION_OVERHEAD + 4 * this.facts.clientId.length + this.subscriptionBytes + (this.will?.size ?? 0);
  }

  put(number: number, queued: Queued): void {
    this.oldest = this.queue.size === 0 ? number : Math.min(this.oldest, number);
    this.next = Math.max(this.next, number + 1);
    this.queue.set(number, queued);
    this.queuedBytes += queued.message.size;
  }

  take(number: number): Queued | undefined {
    const queued = this.queue.get(number);
    if (!queued) return undefined;
    this.queue.delete(number);
    this.queuedBytes -= queued.message.size;
    while (this.oldest < this.next && !this.queue.has(this.oldest)) this.oldest++;
    return queued;
  }
}

/** Those that MQTT 5 passes on from a publisher to subscribers. */
export type MessageProperties = Omit<
  NonNullable<IPublishPacket['properties']>,
  'topicAlias' | 'subscriptionIdentifier'
>;

export interface Publication {
  topic: string;
  payload: Buffer;
  qos: number;
  retain: boolean;
  properties?: MessageProperties;
}

/** A message as the embedded broker holds it for subscribers. */
export interface Message extends Publication {
  /** Who published it. Left out: a sink, or a client of a broker with no users. */
  user?: string;
  /** In epoch milliseconds. */
  expiresAt?: number;
  /** Roughly the memory that it takes. */
  size: number;
}

const MESSAGE_OVERHEAD = 400;

/** Copies the bytes, since a view would keep the whole of a socket's read or an outbox's batch in memory. */
export function toMessage(publication: Publication, user?: string, expiresAt?: number): Message {
  const { topic, payload, qos, retain } = publication;
  const properties = publication.properties && { ...publication.properties };
  if (properties?.correlationData) properties.correlationData = ownCopy(Buffer.from(properties.correlationData));
  const lifetime = properties?.messageExpiryInterval;
  return {
    topic,
    payload: ownCopy(payload),
    qos,
    retain,
    properties,
    user,
    expiresAt: expiresAt ?? (lifetime === undefined ? undefined : Date.now() + lifetime * 1000),
    size: sizeOf(publication),
  };
}

export function sizeOf({ topic, payload, properties }: Publication): number {
  return MESSAGE_OVERHEAD + payload.length + 2 * (topic.length + (properties ? JSON.stringify(properties).length : 0));
}

export function hasExpired({ expiresAt }: Message): boolean {
  return expiresAt !== undefined && expiresAt < Date.now();
}

/** The items of the user who holds the most, in their order. Room is made there, so that one user cannot crowd out another. */
export function ofHeaviestUser<T extends { user?: string }>(items: Iterable<T>, size: (item: T) => number): T[] {
  const users = new Map<string | undefined, { items: T[]; bytes: number }>();
  let heaviest = { items: [] as T[], bytes: 0 };
  for (const item of items) {
    const held = users.get(item.user) ?? { items: [], bytes: 0 };
    users.set(item.user, held);
    held.items.push(item);
    held.bytes += size(item);
    if (held.bytes > heaviest.bytes) heaviest = held;
  }
  return heaviest.items;
}

/** How much of a budget stays in use once room is made. Making room looks at every item, so it must be rare. */
export const AFTER_TRIM = 15 / 16;

function ownCopy(bytes: Buffer): Buffer {
  const copy = Buffer.allocUnsafeSlow(bytes.length);
  bytes.copy(copy);
  return copy;
}
