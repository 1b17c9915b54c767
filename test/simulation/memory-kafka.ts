/** What the cluster relies on in Kafka: ordered partitions, transactions, and fencing by transactional id. */
import type { KafkaMessage } from '../../src/kafka/session.js';
import type { Outgoing } from '../../src/kafka/writers.js';
import type { Network } from './network.js';

export const FENCED = 'fenced by a later holder';

interface Partition {
  messages: KafkaMessage[];
  end: number;
  followers: Set<(message: KafkaMessage) => void>;
}

export class MemoryKafka {
  private readonly partitions = new Map<string, Partition>();
  private readonly holders = new Map<string, object>();

  constructor(private readonly network: Pick<Network, 'deliver' | 'later'>) {}

  /** One node's clients. Each partition reaches it at a pace of its own. */
  connect(node: string) {
    const { network, holders } = this;
    const follower = {
      follow: ({ topic, partition, offset }, listener, failed) => {
        const { messages, followers } = this.partition(topic, partition);
        const take = (message: KafkaMessage) =>
          network.deliver(`${node} reads ${topic} ${partition}`, () => {
            try {
              if (followers.has(take)) listener(message);
            } catch (error) {
              failed(error);
            }
          });
        followers.add(take);
        for (const message of messages) if (message.offset >= offset) take(message);
        return { pause() {}, stop: () => void followers.delete(take) };
      },
      range: async (topic, partition) => ({ low: 0, high: this.partition(topic, partition).end }),
      deletedFrom: async () => undefined,
      deletedBefore: () => undefined,
      async close() {},
    };
    const writer = {
      send: (message: Outgoing) => network.later(`${node} writes`, () => this.append(message)),
      async close() {},
    };
    const openTransactor = (id: string) => {
      const channel = `${node} commits ${id}`;
      const transactor = {
        fence: () => network.later(channel, () => void holders.set(id, transactor)),
        commit: (given: Iterable<Outgoing>) => {
          const messages = [...given];
          const committed = network.later(channel, () => {
            if (holders.get(id) !== transactor) throw new Error(FENCED);
            for (const message of messages) this.append(message);
            // A transaction's mark takes an offset in each partition that it wrote.
            for (const written of new Set(messages.map((it) => this.partition(it.topic, it.partition)))) written.end++;
          });
          return committed.then(() => network.later(channel, () => {}));
        },
        async close() {},
      };
      return transactor;
    };
    return { follower, writer, openTransactor };
  }

  private append({ topic, partition = 0, key, value, headers }: Outgoing): number {
    const target = this.partition(topic, partition);
    const message = {
      topic,
      partition,
      offset: target.end++,
      key: key === undefined ? null : Buffer.from(key),
      value,
      headers,
      timestamp: 0,
    };
    target.messages.push(message);
    for (const take of target.followers) take(message);
    return message.offset;
  }

  private partition(topic: string, partition = 0): Partition {
    const found = this.partitions.get(`${partition} ${topic}`) ?? { messages: [], end: 0, followers: new Set() };
    this.partitions.set(`${partition} ${topic}`, found);
    return found;
  }
}
