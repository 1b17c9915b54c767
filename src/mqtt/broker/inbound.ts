/**
 * One publisher's way through the embedded broker. Its messages are journalled and then let pass in the order sent,
 * and none passes after one that could not be stored. Publishers do not wait for each other.
 */

import { setImmediate as nextTurn } from 'node:timers/promises';
import { messageOf } from '../../base/errors.js';
import type { SenderLink } from '../../connector/define.js';
import type { RawMessage } from '../../storage/entries.js';
import { oversized } from '../frames.js';
import { hurry, SenderWindow } from '../sender-window.js';
import { type Intake, isHeld, type Subscriber, whenNotHeld } from './intake.js';
import { hasAssignedId, type Publication, type SessionFacts, sizeOf } from './session.js';

/** A client is not read while this much of its traffic waits for a journal. */
const MAX_WAITING_BYTES = 8 << 20;
/** What a waiting message takes beside its bytes. */
const ENTRY_OVERHEAD = 400;
/** A subscriber gets a message once it is stored. */
const SUBSCRIBER_PATIENCE_MS = 8;

/** A message that is `forbidden` is dropped. After an error, its sender must keep it and all that follow. */
export type Outcome = 'taken' | 'forbidden' | Error;

/** A client of the broker, as opposed to a sink. */
export interface InboundClient {
  permits(topic: string): boolean;
  /** Whether a client subscribes to the topic. */
  isAwaited(topic: string): boolean;
}

/** Gives a message to one source's journal. */
export type Append = (subscriber: Subscriber, message: RawMessage) => void;

const plainAppend: Append = ({ inlet }, message) => inlet.append(message);

interface Waiting {
  message?: Publication;
  append?: Append;
  /** In place of a message. It gives the sources whose journals it has written to. */
  step?(subscribers: Subscriber[]): Subscriber[] | undefined;
  size: number;
  done(outcome: Outcome): void;
  outcome?: Outcome;
}

export class InboundQueue {
  private waitingBytes = 0;
  private readonly window = new SenderWindow(() => {
    for (const { inlet } of this.storing) hurry(inlet);
  });
  private entered: Waiting[] = [];
  /** The sources that have yet to store earlier messages, behind which later entries wait. */
  private readonly storing = new Set<Subscriber>();
  private refusal: Error | undefined;
  private storageFailure: Error | undefined;
  private previous: Promise<void> = Promise.resolve();

  constructor(
    private readonly intake: Intake,
    private readonly client?: InboundClient,
  ) {}

  get full(): boolean {
    return this.waitingBytes >= MAX_WAITING_BYTES || (this.waitingBytes > 0 && this.intake.full);
  }

  /** Calls `done` once the message is in the journal of every source that wants it. */
  enter(message: Publication, done: Waiting['done'], append?: Append): void {
    this.wait({ message, append, size: sizeOf(message) + ENTRY_OVERHEAD, done });
  }

  /** Takes `step` once all that has entered is in the journals, and calls `done` once that has passed. */
  behind(done: () => void, step?: Waiting['step']): void {
    this.wait({ step, size: ENTRY_OVERHEAD, done: (outcome) => outcome instanceof Error || done() });
  }

  private wait(entry: Waiting): void {
    this.count(entry.size);
    // All that one read of the socket brought is journalled together.
    if (this.entered.push(entry) === 1) queueMicrotask(() => this.journal());
  }

  private journal(): void {
    // Holds do not apply to a sink: a workflow that is stopping must still drain its output.
    if (this.client && isHeld()) {
      whenNotHeld(() => this.journal());
      return;
    }
    this.intake.followPlans();
    if (this.client && this.intake.expectsSource) {
      void this.intake.sourcesAttached().then(() => this.journal());
      return;
    }
    const batch = this.entered;
    this.entered = [];
    const takers = new Set<Subscriber>();
    const stored = this.store(batch, takers).catch((error) => new Error(`Cannot store messages: ${messageOf(error)}`));
    this.previous = Promise.all([stored, this.previous]).then(async ([failure]) => {
      this.storageFailure ??= failure;
      this.refusal ??= failure;
      for (const entry of batch) this.pass(entry);
      if (this.waitingBytes === 0) this.storing.clear();
      // Lets the acknowledgements reach the socket before anyone closes it.
      await nextTurn();
    });
    for (const taker of takers) this.intake.track(taker, this.previous);
  }

  private async store(batch: Waiting[], takers: Set<Subscriber>): Promise<undefined> {
    for (const entry of batch) {
      for (const taker of entry.step?.(this.intake.subscribers) ?? []) takers.add(taker);
      entry.outcome = entry.message ? this.append(entry.message, entry.append ?? plainAppend, takers) : this.refusal;
    }
    const patienceMs = this.patienceFor(batch);
    for (const taker of takers) this.storing.add(taker);
    const awaited = patienceMs < Infinity ? this.storing : takers;
    await Promise.all([...awaited].map(({ inlet }) => inlet.stored(patienceMs)));
    return undefined;
  }

  /** How long the batch can wait for its sync without keeping anyone waiting. */
  private patienceFor(batch: Waiting[]): number {
    const { client } = this;
    const answers = batch.filter(({ message }) => message?.qos).length;
    const patienceMs = answers > 0 ? this.window.received(answers) : Infinity;
    if (!client || batch.some(({ message }) => !message)) return 0;
    const isAwaited = batch.some(({ message }) => message && (message.retain || client.isAwaited(message.topic)));
    return isAwaited ? Math.min(patienceMs, SUBSCRIBER_PATIENCE_MS) : patienceMs;
  }

  /** Gives the outcome, if it does not depend on the journals. */
  private append(
    { topic, payload, qos, properties }: Publication,
    append: Append,
    takers: Set<Subscriber>,
  ): Outcome | undefined {
    if (this.refusal) return this.refusal;
    if (this.client && !this.client.permits(topic)) return 'forbidden';
    const subscribers = this.intake.subscribersOf(topic);
    if (qos > 0) this.refusal = this.intake.refusal(topic, subscribers);
    if (this.refusal) return this.refusal;
    const parent = properties?.userProperties?.traceparent;
    const traceparent = typeof parent === 'string' ? parent : undefined;
    for (const subscriber of subscribers) {
      append(subscriber, oversized(topic, payload) ?? { topic, payload, traceparent });
      takers.add(subscriber);
    }
    return undefined;
  }

  private pass({ message, size, done, outcome }: Waiting): void {
    this.count(-size);
    if (message && message.qos > 0) this.window.acknowledged(1);
    done(this.storageFailure ?? outcome ?? 'taken');
  }

  private count(bytes: number): void {
    this.waitingBytes += bytes;
    this.intake.waitingBytes += bytes;
  }
}

/** A client with no id, such as mosquitto_pub, is known only by its topics. It is followed on this many. */
const MAX_LINKS = 64;

/** Tells each source which client a connection's packets come from, so that one that is sent again counts once. */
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
