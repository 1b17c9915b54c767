import { setTimeout as sleep } from 'node:timers/promises';
import type { Consumer } from '../kafka/library.js';
import type { Session } from '../kafka/session.js';
import { CALL_MS, consumerSession, reached } from '../kafka/session.js';
import type { ClusterSpec } from '../workflow/spec.js';
import type { NodeContext } from './context.js';

const POLL_MS = 100;
const LEAVE_MS = 2000;

/** How long a node may be silent before Kafka gives its work to others. */
export const sessionMs = ({ settings }: ClusterSpec): number => Number(settings?.['session.timeout.ms'] ?? 6000);

/** A node's place in one zone's consumer group. Kafka decides who is alive, and who has which partition. */
export class Membership {
  partitions: number[] = [];
  private left = false;
  private readonly polling: Promise<void>;

  private constructor(
    readonly zone: string,
    private readonly session: Session<Consumer>,
    private readonly changed: () => void,
  ) {
    this.polling = this.poll();
  }

  static async join({ spec, topics }: NodeContext, zone: string, changed: () => void): Promise<Membership> {
    const tuned = {
      defaults: { 'session.timeout.ms': sessionMs(spec), 'heartbeat.interval.ms': 500, 'max.poll.interval.ms': 30_000 },
      needed: {
        'group.id': topics.tasks(zone),
        'partition.assignment.strategy': 'cooperative-sticky',
        'enable.auto.commit': false,
      },
    };
    const session = await reached(consumerSession(spec, tuned, CALL_MS));
    session.client.subscribe([topics.tasks(zone)]);
    return new Membership(zone, session, changed);
  }

  async leave(): Promise<void> {
    // A client that closes while it has partitions says no goodbye, and its tasks would wait out the session.
    this.session.client.unsubscribe();
    for (let ms = 0; ms < LEAVE_MS && this.session.client.assignments().length > 0; ms += POLL_MS) await sleep(POLL_MS);
    this.left = true;
    await this.polling;
    this.partitions = [];
    await this.session.close();
  }

  /** A rebalance callback would have to answer while the library closes, so the assignment is read instead. */
  private async poll(): Promise<void> {
    while (!this.left) {
      await this.session.call<unknown>((done) => this.session.client.consume(1, done)).catch(() => {});
      const now = this.session.client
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
