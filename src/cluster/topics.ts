/** The Kafka topics of one workflow: their names and settings, and making them. */
import { setTimeout as sleep } from 'node:timers/promises';
import { ContraflowError, messageOf } from '../base/errors.js';
import {
  type Admin,
  CALL_MS,
  called,
  type KafkaError,
  loadKafka,
  type NewTopic,
  producerSession,
  settingsOf,
} from '../kafka/session.js';
import { MAX_MESSAGE_BYTES } from '../kafka/writers.js';
import { KEPT_CHECKPOINTS } from '../runtime/index.js';
import { logsOf } from '../workflow/branches.js';
import { isView } from '../workflow/connectors.js';
import type { Plan } from '../workflow/plan.js';
import type { ClusterSpec, SinkSpec } from '../workflow/spec.js';
import { allStages, cutIntoStages, writesDirectly } from './stages.js';

const ALREADY_EXISTS = 36;
const UNKNOWN_TOPIC = 3;
/** INVALID_CONFIG and POLICY_VIOLATION. */
const SETTINGS_REFUSED = [40, 44];
/** An admin client first has to connect, which over a slow link with TLS and SASL takes many round trips. */
const ADMIN_MS = 30_000;
const TALK_RETENTION_MS = 600_000;
const VIEW_SEGMENTS = 24;
/** Only closed segments are compacted, so these bound what a node reads when it starts. */
const COMPACTED = {
  'cleanup.policy': 'compact',
  // The least that Confluent Cloud allows.
  'segment.bytes': String(50 * 2 ** 20),
  'segment.ms': '600000',
  'min.cleanable.dirty.ratio': '0.3',
};

/**
 * A managed Kafka bounds some settings and keeps others to itself, each in its own way. While it refuses a topic, these
 * are left to it, a row at a time. Nothing that says what is kept, or for how long, is among them.
 */
const DISPENSABLE = [
  ['min.cleanable.dirty.ratio', 'segment.ms'],
  ['segment.bytes', 'unclean.leader.election.enable'],
  ['min.insync.replicas'],
];

interface Topic {
  name: string;
  partitions: number;
  config: Record<string, string>;
  /** The user's own, which is made with the broker's defaults if it is missing. */
  foreign?: boolean;
}

export class Topics {
  readonly control: string;
  /** The control topic of format 1. */
  readonly formerControl: string;
  readonly progress: string;
  readonly notes: string;
  readonly tables: string;
  readonly requests: string;
  readonly journal: string;
  readonly history: string;
  readonly historyState: string;
  readonly letters: string;
  readonly talk: string;

  constructor(private readonly spec: ClusterSpec) {
    this.control = this.name('control-2');
    this.formerControl = this.name('control');
    this.progress = this.name('progress');
    this.notes = this.name('notes');
    this.tables = this.name('tables');
    this.requests = this.name('requests');
    this.journal = this.name('journal');
    this.history = this.name('history');
    this.historyState = this.name('history-state');
    this.letters = this.name('dead-letters');
    this.talk = this.name('talk');
  }

  /** Also names groups and transactions. */
  name(suffix: string): string {
    // The names of workflows and sites may hold letters that Kafka's may not.
    return `${this.spec.prefix}.${suffix}`.replace(/[^\w.-]/gu, (letter) => `_${letter.codePointAt(0)?.toString(16)}`);
  }

  inbox(zone: string): string {
    return this.name(`inbox.${zone}`);
  }

  /** It stays empty. A consumer group shares its partitions out, and with them the zone's tasks. */
  tasks(zone: string): string {
    return this.name(`tasks.${zone}`);
  }

  state(table: number): string {
    return this.name(`state.${table}`);
  }

  /** That of a sink, or a branch's log. */
  outbox(sink: number): string {
    return this.name(`outbox.${sink}`);
  }

  createFor(zones: string[]): Promise<void> {
    return this.create([
      ...[this.control, this.progress, this.notes, this.tables].map((name) => ({
        name,
        partitions: 1,
        config: COMPACTED,
      })),
      ...[this.journal, this.history, this.historyState, this.requests].map((name) => this.log(name, 1)),
      // A readable letter has a key of its own, so it stays. The others share one, and go after the retention.
      {
        name: this.letters,
        partitions: 1,
        config: { ...COMPACTED, 'min.compaction.lag.ms': String(this.spec.retention) },
      },
      this.log(this.talk, 1, TALK_RETENTION_MS),
      ...zones.map((zone) => this.log(this.tasks(zone), this.spec.partitions)),
    ]);
  }

  createForPlan(plan: Plan): Promise<void> {
    const { partitions } = this.spec;
    const stages = allStages(plan, partitions);
    return this.create([
      ...[...new Set(stages.map(({ zone }) => zone))].map((zone) => this.log(this.inbox(zone), partitions)),
      ...stages.flatMap(({ table }) => (table ? [{ name: this.state(table), partitions, config: COMPACTED }] : [])),
      ...logsOf(plan).map((id) => this.log(this.outbox(id), 1)),
      ...Object.entries(plan.spec.sinks).map(([name, sink]) =>
        writesDirectly(sink)
          ? { name: sink.topic, partitions, config: {}, foreign: true }
          : this.sinkLog(plan.ids[name], sink),
      ),
    ]);
  }

  /** Those that only plans with these services, branches and views need. */
  ownedBy(plan: Plan): string[] {
    const inboxes = (plan.branches ?? []).flatMap(({ id }) =>
      [...cutIntoStages(plan, this.spec.partitions, id).values()].map(({ zone }) => this.inbox(zone)),
    );
    const states = allStages(plan, this.spec.partitions).flatMap(({ table }) => (table ? this.state(table) : []));
    const views = Object.keys(plan.spec.sinks).flatMap((name) => (isView(plan.spec.sinks[name]) ? plan.ids[name] : []));
    return [...states, ...inboxes, ...[...logsOf(plan), ...views].map((id) => this.outbox(id))];
  }

  async exists(name: string): Promise<boolean> {
    return (await this.survey([{ name }])).found[0] > 0;
  }

  /** Leaves an empty topic in its place. */
  async replaceFormerControl(): Promise<void> {
    const name = this.formerControl;
    await this.delete(name);
    // A broker may list a deleted topic for a moment longer, and it would then not be made.
    for (let tries = 0; tries < 50 && (await this.exists(name)); tries++) await sleep(100);
    await this.create([{ name, partitions: 1, config: COMPACTED }]);
  }

  delete(name: string): Promise<void> {
    return this.withAdmin((admin) =>
      unless(
        UNKNOWN_TOPIC,
        called((done) => admin.deleteTopic(name, ADMIN_MS, done)),
      ),
    );
  }

  private log(name: string, partitions: number, retention = this.spec.retention): Topic {
    return {
      name,
      partitions,
      config: {
        'cleanup.policy': 'delete',
        'retention.ms': String(retention),
        'retention.bytes': '-1',
        // Kafka deletes only whole segments, and by default ends one a week.
        'segment.ms': String(Math.max(TALK_RETENTION_MS, Math.round(retention / KEPT_CHECKPOINTS))),
      },
    };
  }

  /** Kafka deletes whole segments, so those of a view are short beside its `keep`. */
  private sinkLog(id: number, sink: SinkSpec): Topic {
    if (!isView(sink)) return this.log(this.outbox(id), 1);
    const topic = this.log(this.outbox(id), 1, Math.ceil(sink.keep));
    const segmentMs = Math.max(Number(COMPACTED['segment.ms']), Math.ceil(sink.keep / VIEW_SEGMENTS));
    return { ...topic, config: { ...topic.config, 'segment.ms': String(segmentMs) } };
  }

  private async create(topics: Topic[]): Promise<void> {
    const { brokers, found: existing } = await this.survey(topics);
    const replicas = this.spec.replication ?? Math.min(3, brokers);
    const own = {
      'max.message.bytes': String(MAX_MESSAGE_BYTES),
      'min.insync.replicas': String(Math.min(2, replicas)),
      'unclean.leader.election.enable': 'false',
    };
    const missing = topics.filter(({ name, partitions, foreign }, at) => {
      const found = existing[at];
      if (found === 0 || found === partitions || foreign) return found === 0;
      throw new ContraflowError('KAFKA_FAILED', {
        message: `the topic ${name} has ${found} partitions, where ${partitions} are expected`,
        hint: 'cluster.partitions says where each key is stored, so it cannot change. Set it back, or choose a new prefix.',
      });
    });
    if (missing.length === 0) return;
    await this.withAdmin(async (admin) => {
      for (const { name, partitions, config, foreign } of missing) {
        const topic = {
          topic: name,
          num_partitions: partitions,
          replication_factor: replicas,
          config: foreign ? config : { ...own, ...config },
        };
        await unless(ALREADY_EXISTS, createTopic(admin, topic)).catch((cause: KafkaError) => {
          // The client's own codes are negative. They tell of a Kafka that is slow or away, and not of a refusal.
          const code = cause.code < 0 ? 'UNREACHABLE' : 'KAFKA_FAILED';
          throw new ContraflowError(code, `the topic ${name} cannot be made: ${messageOf(cause)}`, { cause });
        });
      }
    });
  }

  /** How many brokers there are, and how many partitions each topic has. */
  private async survey(topics: Pick<Topic, 'name'>[]): Promise<{ brokers: number; found: number[] }> {
    const session = producerSession(this.spec, { needed: { 'allow.auto.create.topics': false } }, CALL_MS);
    try {
      const brokers = await session.reach();
      return {
        brokers,
        found: await Promise.all(topics.map(async ({ name }) => (await session.partitions(name)).length)),
      };
    } finally {
      await session.close();
    }
  }

  private async withAdmin(work: (admin: Admin) => Promise<void>): Promise<void> {
    const admin = loadKafka().AdminClient.create(settingsOf(this.spec));
    try {
      await work(admin);
    } finally {
      admin.disconnect();
    }
  }
}

async function createTopic(admin: Admin, topic: NewTopic, dispensable = DISPENSABLE): Promise<void> {
  try {
    await called((done) => admin.createTopic(topic, ADMIN_MS, done));
  } catch (error) {
    const [dropped, ...rest] = dispensable;
    if (!dropped || !SETTINGS_REFUSED.includes((error as KafkaError).code)) throw error;
    const config = Object.fromEntries(Object.entries(topic.config).filter(([key]) => !dropped.includes(key)));
    await createTopic(admin, { ...topic, config }, rest);
  }
}

function unless(code: number, work: Promise<void>): Promise<void> {
  return work.catch((error: KafkaError) => {
    if (error.code !== code) throw error;
  });
}
