/** Tells each source which client a connection's packets come from, so that one that is sent again counts once. */
import type { SenderLink } from '../connector/connector.js';
import type { RawMessage } from '../storage/entries.js';
import { hasAssignedId, type SessionFacts } from './broker-session.js';
import type { Subscriber } from './intake.js';

/** A client with no id, such as mosquitto_pub, is known only by its topics. It is followed on this many. */
const MAX_LINKS = 64;

export class SenderLinks {
  private readonly links = new Map<Subscriber, Map<string, SenderLink>>();
  private readonly anonymous: boolean;
  private firstId: number | undefined;

  constructor(private readonly facts: SessionFacts) {
    this.anonymous = hasAssignedId(facts);
  }

  /** Call it for each PUBLISH and SUBSCRIBE with a packet id, whatever its topic. */
  saw(id: number): void {
    this.firstId ??= id;
  }

  receive(subscriber: Subscriber, id: number, duplicate: boolean, topic: string, message: RawMessage): void {
    // A program that is run again numbers its packets from 1, and may send all that it sent before.
    const resumed = duplicate || this.firstId !== 1;
    const link = this.linkTo(subscriber, this.anonymous ? topic : '', resumed);
    if (link) link.receive({ id, duplicate, topic, payload: message.payload }, message);
    else subscriber.inlet.append(message);
  }

  /** Notes a PUBREL, and gives the sources that must store that. */
  release(id: number, subscribers: Subscriber[]): Subscriber[] {
    // With a clean session, Paho starts a message over even after its PUBREL.
    if (this.facts.expiry === 0 || this.anonymous) return [];
    for (const subscriber of subscribers) this.linkTo(subscriber, '', true)?.confirm(id);
    return subscribers;
  }

  close(): undefined {
    for (const links of this.links.values()) for (const link of links.values()) link.close();
    this.links.clear();
  }

  private linkTo(subscriber: Subscriber, topic: string, resumed: boolean): SenderLink | undefined {
    const links = this.links.get(subscriber) ?? new Map<string, SenderLink>();
    if (links.size === 0) this.links.set(subscriber, links);
    if (!links.has(topic) && links.size < MAX_LINKS) {
      const { user, clientId } = this.facts;
      const name = JSON.stringify([user, this.anonymous ? '' : clientId, topic]);
      links.set(topic, subscriber.inlet.sender(name, resumed));
    }
    return links.get(topic);
  }
}
