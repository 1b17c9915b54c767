/** Heartbeats, queries and tapped records between nodes. Any of these may be lost, at no cost to a record. */

import { randomUUID } from 'node:crypto';
import { ContraflowError, type ErrorCode, messageOf, type Problem } from '../base/errors.js';
import type { KafkaMessage } from '../kafka/session.js';
import {
  type ClockState,
  type IntakeStatus,
  type KeyView,
  type LongTurn,
  type NodeOutput,
  type NodeStatus,
  Probes,
  pack,
  type Question,
  type TableReading,
  type TappedBatch,
  unpack,
  type Watcher,
} from '../runtime/index.js';
import type { TimingStatus } from '../telemetry/timing.js';
import { type ExpectedDelivery, expectDelivery } from '../telemetry/tracing.js';
import type { Plan } from '../workflow/plan.js';
import type { NodeContext, NodeIdentity } from './context.js';
import { stamped, unstamped } from './formats.js';

export const BEAT_MS = 1000;
const SILENCE_MS = 5000;
/** A question and its answer take four trips to Kafka, which may be far away. */
const ANSWER_MS = 10_000;
const PASSING_MS = 10_000;
const NO_NODE = -1;

export interface NodeReport extends NodeIdentity, NodeStatus {
  maxWorkers: number;
  /** From the node that leads. */
  timing?: TimingStatus;
  /** By node id, for what it runs. */
  replicas: Record<number, number>;
  recordBytes: Record<number, number>;
  sources: Record<number, IntakeStatus>;
  tables?: TableReading[];
  sinkProblems: Record<number, string>;
  longTurns?: LongTurn[];
  watching: NodeOutput[];
}

type Answer = { id: string; node: string; results: unknown[]; error?: { code: ErrorCode; problems: Problem[] } };
type PeerMessage =
  | { beat: NodeReport; sentAt: number }
  | { gone: string }
  | { seen: TappedBatch[] }
  | { traced: ExpectedDelivery[] }
  | { ask: Question; id: string }
  | { answer: Answer };

interface PeerListener {
  /** One result for each worker. */
  answer(question: Question): Promise<unknown[]>;
  seen(tapped: TappedBatch[]): void;
}

export class Peers {
  private readonly heard = new Map<string, { report: NodeReport; at: number }>();
  private readonly answers = new Map<string, Answer[]>();

  constructor(
    private readonly context: NodeContext,
    private readonly listener: PeerListener,
  ) {}

  async start(): Promise<void> {
    const { follower, topics, log } = this.context;
    const { high } = await follower.range(topics.talk, 0);
    const failed = (error: unknown): void => log.warn({ problem: messageOf(error) }, 'The other nodes cannot be heard');
    follower.follow({ topic: topics.talk, partition: 0, offset: high }, (message) => this.hear(message), failed);
  }

  /** Those heard lately, this one included. */
  get nodes(): NodeReport[] {
    for (const [name, { at }] of this.heard) if (performance.now() - at > SILENCE_MS) this.heard.delete(name);
    return [...this.heard.values()].map(({ report }) => report).sort((a, b) => a.name.localeCompare(b.name));
  }

  async send(message: PeerMessage): Promise<void> {
    const { writer, topics } = this.context;
    await writer.send({ topic: topics.talk, partition: 0, value: stamped(pack([message])) }).catch(() => {});
  }

  /** The results of every node that answers in time. */
  async ask<T>(question: Question): Promise<T[]> {
    const id = randomUUID();
    const answers: Answer[] = [];
    const asked = [this.context.identity.name, ...this.nodes.map(({ name }) => name)];
    this.answers.set(id, answers);
    void this.send({ ask: question, id });
    const awaited = (name: string): boolean =>
      !answers.some(({ node }) => node === name) &&
      (name === asked[0] || this.nodes.some((node) => node.name === name));
    await this.context.changed.until(() => !asked.some(awaited), ANSWER_MS);
    this.answers.delete(id);
    for (const { error } of answers) if (error) throw new ContraflowError(error.code, error.problems);
    return answers.flatMap(({ results }) => results.filter((result) => result !== undefined) as T[]);
  }

  private hear(record: KafkaMessage): void {
    const [message] = unpack(unstamped(record)) as PeerMessage[];
    if ('beat' in message) {
      const isNew = !this.heard.has(message.beat.name);
      this.heard.set(message.beat.name, { report: message.beat, at: performance.now() });
      if (message.beat.leads) this.context.clock.hear(message.beat.name, message.sentAt);
      const own = this.heard.get(this.context.identity.name);
      // So that a newcomer need not wait for the next beat to see the cluster.
      if (isNew && own && own.report !== message.beat) void this.send({ beat: own.report, sentAt: Date.now() });
    } else if ('gone' in message) this.heard.delete(message.gone);
    else if ('seen' in message) this.listener.seen(message.seen);
    else if ('traced' in message) message.traced.forEach(expectDelivery);
    else if ('ask' in message) void this.answer(message.id, message.ask);
    else if ('answer' in message) this.answers.get(message.answer.id)?.push(message.answer);
    this.context.changed.notify();
  }

  private async answer(id: string, question: Question): Promise<void> {
    const answer: Answer = { id, node: this.context.identity.name, results: [] };
    try {
      answer.results = await this.listener.answer(question);
    } catch (error) {
      if (error instanceof ContraflowError && error.code === 'MODULE_INVALID')
        answer.error = { code: error.code, problems: error.problems };
    }
    await this.send({ answer });
  }
}

/** Reaches the workers of every node, through the messages that nodes send each other. */
export class ClusterProbes extends Probes {
  /** `announce` tells the other nodes what this one watches. */
  constructor(
    private readonly context: NodeContext,
    private readonly peers: Peers,
    private readonly node: { plan(): Plan; announce(): void },
  ) {
    super(context.log);
  }

  get watching(): NodeOutput[] {
    const plan = this.watchers.size > 0 ? this.context.runningPlan() : undefined;
    return (plan && this.watched(plan)) ?? [];
  }

  async passed(): Promise<void> {
    const { progress, changed } = this.context;
    // A node that answers any question has heard what this one watches.
    await this.recent(NO_NODE, '');
    await progress.table.catchUp();
    // The sequencer may have decoded a round before that, and not yet committed it.
    const before = progress.sequencer?.epoch;
    await changed.until(() => progress.sequencer?.epoch !== before, PASSING_MS);
    const { tasks = [], epoch = 0 } = progress.sequencer ?? {};
    await changed.until(() => progress.through(tasks) >= epoch - 1, PASSING_MS);
  }

  protected ask<T>(question: Question): Promise<T[]> {
    return this.peers.ask(question);
  }

  protected async readKey(service: string, given: string | undefined): Promise<KeyView> {
    const [id, key] = this.whereKept(this.node.plan(), service, given);
    const [view] = await this.ask<KeyView>({ call: 'readKey', args: [id, key] });
    if (!view) throw new ContraflowError('UNAVAILABLE', `the task that has the key "${key}" is moving; try again`);
    return view;
  }

  protected clock(): ClockState | undefined {
    return this.context.progress.sequencer?.clock;
  }

  protected override add(watcher: Watcher): () => void {
    const stop = super.add(watcher);
    this.node.announce();
    return stop;
  }
}
