/** A message as the embedded broker holds it for subscribers. */
import type { IPublishPacket } from 'mqtt-packet';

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
