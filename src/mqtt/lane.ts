/**
 * One publisher's way through the embedded broker. Its messages are journalled and then let pass in the order sent,
 * and none passes after one that was refused. Publishers do not wait for each other.
 */

import { setImmediate as nextTurn } from 'node:timers/promises';
import { messageOf } from '../errors.js';
import { oversized } from './clipper.js';
import { type Intake, isHeld, type Subscriber, whenNotHeld } from './intake.js';
import { SenderWindow } from './sender-window.js';

export interface Publication {
  topic: string;
  payload: string | Buffer;
  qos: number;
}

interface Waiting {
  message: Publication;
  done(refusal?: Error): void;
  refusal?: Error;
}

export class Lane {
  /** Messages that have entered and not passed, and their size. */
  waiting = 0;
  waitingBytes = 0;
  private readonly window = new SenderWindow();
  private entered: Waiting[] = [];
  private refusal: Error | undefined;
  private storageFailure: Error | undefined;
  private previous: Promise<void> = Promise.resolve();

  constructor(
    private readonly intake: Intake,
    private readonly obeysHolds: boolean,
  ) {}

  /** Calls `done` once the message is in the journal of every source that wants it. */
  enter(message: Publication, done: Waiting['done']): void {
    this.waiting++;
    this.waitingBytes += message.payload.length;
    if (message.qos > 0) this.window.received();
    // All that one read of the socket brought is journalled together.
    if (this.entered.push({ message, done }) === 1) queueMicrotask(() => this.journal());
  }

  private journal(): void {
    if (this.obeysHolds && isHeld()) {
      whenNotHeld(() => this.journal());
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
      // Lets the acknowledgements reach the socket before anyone closes it.
      await nextTurn();
    });
    for (const taker of takers) this.intake.track(taker, this.previous);
  }

  private async store(batch: Waiting[], takers: Set<Subscriber>): Promise<undefined> {
    for (const entry of batch) {
      const { topic, payload, qos } = entry.message;
      const subscribers = this.intake.subscribersOf(topic);
      if (qos > 0) this.refusal ??= this.intake.refusal(topic, subscribers);
      entry.refusal = this.refusal;
      if (entry.refusal) continue;
      for (const subscriber of subscribers) {
        subscriber.inlet.append(oversized(topic, payload) ?? { topic, payload });
        takers.add(subscriber);
      }
    }
    await Promise.all([...takers].map(({ inlet }) => inlet.stored(this.window.exhausted)));
    return undefined;
  }

  private pass({ message, done, refusal = this.storageFailure }: Waiting): void {
    this.waiting--;
    this.waitingBytes -= message.payload.length;
    if (message.qos > 0) this.window.acknowledged(1);
    // aedes forwards QoS 1 a turn later, and drops a message that a newer one overtakes, so QoS 0 waits a turn too.
    // A refusal closes the connection, which must not cut off the acknowledgements before it.
    if (refusal || message.qos === 0) setImmediate(done, refusal);
    else done();
  }
}
