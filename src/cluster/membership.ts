import { setTimeout as sleep } from 'node:timers/promises';
import { openConsumer } from '../kafka/connection.js';
import { type Consumer, called } from '../kafka/library.js';
import type { NodeContext } from './context.js';

const POLL_MS = 100;
const LEAVE_MS = 2000;

/** A node's place in one zone's consumer group. Kafka decides who is alive, and who has which partition. */
export class Membership {
  partitions: number[] = [];
  private left = false;
  private readonly polling: Promise<void>;

  private constructor(
    readonly zone: string,
    private readonly consumer: Consumer,
    private readonly changed: () => void,
  ) {
    this.polling = this.poll();
  }

  static async join({ spec, topics }: NodeContext, zone: string, changed: () => void): Promise<Membership> {
    const consumer = await openConsumer(spec, {
      defaults: { 'session.timeout.ms': 6000, 'heartbeat.interval.ms': 500, 'max.poll.interval.ms': 30_000 },
      needed: {
        'group.id': topics.tasks(zone),
        'partition.assignment.strategy': 'cooperative-sticky',
        'enable.auto.commit': false,
      },
    });
    consumer.subscribe([topics.tasks(zone)]);
    return new Membership(zone, consumer, changed);
  }

  async leave(): Promise<void> {
    // A client that closes while it has partitions says no goodbye, and its tasks would wait out the session.
    this.consumer.unsubscribe();
    for (let ms = 0; ms < LEAVE_MS && this.consumer.assignments().length > 0; ms += POLL_MS) await sleep(POLL_MS);
    this.left = true;
    await this.polling;
    this.partitions = [];
    await called((done) => this.consumer.disconnect(done));
  }

  /** A rebalance callback would have to answer while the library closes, so the assignment is read instead. */
  private async poll(): Promise<void> {
    while (!this.left) {
      await called<unknown>((done) => this.consumer.consume(1, done)).catch(() => {});
      const now = this.consumer
        .assignments()
        .map(({ partition }) => partition)
        .sort((a, b) => a - b);
      if (String(now) !== String(this.partitions)) {
        this.partitions = now;
        this.changed();
      }
      await sleep(POLL_MS);
    }
  }
}
