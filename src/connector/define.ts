/**
 * How a connector is written: `defineSink`, `defineSource` and `defineTable`, and the calls that the runtime makes to one.
 * The built-in connectors and a user's own are made in the same way. All of them run on the main thread.
 */

import type { Duration } from '../base/quantities.js';
import type { RawMessage } from '../storage/entries.js';
import type { OutputRecord } from '../storage/output-records.js';
import type { ViewWriter } from '../storage/views/contracts.js';
import type { Logger } from '../telemetry/logger.js';
import type { Path } from '../workflow/graph.js';
import type {
  BrokerSpec,
  KafkaConnectionSpec,
  SinkTraits,
  SourceTraits,
  Traits,
  WorkflowSpec,
} from '../workflow/spec.js';
import type { SettingsOf, SettingsSchema } from './settings.js';

export interface OpenContext extends ConnectorContext {
  /** Aborts when the connector is to close. Pass it to `fetch`, or to anything else that may wait for long. */
  signal: AbortSignal;
}

export interface CheckContext {
  workflow: WorkflowSpec;
  /** Where the node stands in the workflow, such as `['sinks', 'db']`. */
  path: Path;
}

/** What every connector declares. `Opened` is what does the work. */
export interface Definition<Schema extends SettingsSchema, Opened> {
  /** One sentence on what it does. */
  description?: string;
  /** A map of `param`s, or a Standard Schema. Left out: any settings are taken, unchecked. */
  settings?: Schema;
  /** What each setting means. An editor shows it for a built-in connector, and a fault's hint for any other. */
  docs?: Readonly<Record<string, string>>;
  /**
   * Throws if these settings could never work here, as when a client library is missing. It is called before a start
   * or a change, and by `contraflow check`, so it must not connect to anything.
   */
  check?(settings: SettingsOf<Schema>, context: CheckContext): void;
  /** Only `contraflow check` calls this. It may take its time to look at the data, and throws what is wrong. */
  inspect?(settings: SettingsOf<Schema>, context: CheckContext): Promise<void>;
  /** Load a client library here, with `await import()`, so that a workflow which does not use it never pays for it. */
  open(settings: SettingsOf<Schema>, context: OpenContext): Opened | Promise<Opened>;
}

export interface SinkRecord {
  /** It is the same each time that this record is delivered, so a destination can drop repeats by it. */
  id: string;
  value: unknown;
  /** Its topic or key, if the sink declares a `route`. */
  route?: string;
  /** Set if the record is traced, for the sink to pass on. */
  traceparent?: string;
}

interface WriterLifecycle {
  /**
   * For a sink that delivers exactly once. A mark is the sink's own note of how far it got, which it returns from
   * a write. `start` is given the stored one, which may lag after a crash. What it returns is stored before any write.
   */
  start?(mark: string | undefined): Promise<string | undefined>;
  /** Called when a finite run's last record is written. The run ends once it resolves, and fails if it throws. */
  finish?(): Promise<void>;
  /** It may be called during `start` or a write, which should then end soon. */
  close?(): unknown;
}

export interface ValueWriter extends WriterLifecycle {
  /** Resolve once the destination has every record: that acknowledges them. Throw to have them all tried again. */
  write(records: SinkRecord[], receipt: Receipt<SinkRecord>): unknown;
}

export interface BytesWriter extends WriterLifecycle {
  /** The same as `write`, for a sink that sends each record's encoded `payload` on and need not parse it. */
  writeBytes(records: OutputRecord[], receipt: Receipt): Promise<string | undefined>;
}

/**
 * The runtime calls `open`, then `start`, then a write with one batch at a time and in order, and at last `close`.
 * Records stay in the outbox on disk until their write resolves. If any call throws, the runtime calls `close`, backs
 * off, and begins again at `open` with the first record that was not delivered.
 */
export type Writer = ValueWriter | BytesWriter;

export interface PollResult {
  /** Each becomes one message. Bytes are decoded by the source's `format`, and any other value is taken as JSON. */
  values: Iterable<unknown>;
  /** Where the next poll goes on from. It reaches the disk in the same write as the values, so each counts once. */
  position?: string;
  /** What the source must remember, if that is too large to repeat at every tick as the position is. It is stored likewise. */
  note?: string;
  /** More is waiting, so the next poll follows at once. */
  more?: boolean;
}

/**
 * A source that is asked for its messages. The runtime calls `poll`, stores the result, waits, and calls it again.
 * After a throw it backs off and calls it with the same position. Nothing is acknowledged: the position says it all.
 */
export interface Poller {
  /** The pause between polls. Left out: one second. */
  every?: Duration;
  /** `position` and `note` are the last that were stored, also before a restart. At the very first poll there are none. */
  poll(position: string | undefined, note: string | undefined): PollResult | Promise<PollResult>;
  /** It is called once, perhaps during a poll, whose result is then dropped. */
  close?(): unknown;
}

/**
 * A source to which messages are sent. The runtime calls `start` once and `close` once. The source appends each
 * message to the inlet, and acknowledges it to its sender itself, once `inlet.stored()` has resolved.
 */
export interface Listener {
  /**
   * Resolve without waiting for a remote peer, reconnect by yourself, and tell `inlet.connected` how it goes. Throw
   * only if retrying cannot help. `position` is the last that the journal has from this source.
   */
  start(inlet: Inlet, position: string | undefined): unknown;
  /** It is connected, but its peer has stopped answering, so its silence says nothing about the senders. */
  readonly unanswered?: boolean;
  /** Take no more messages, acknowledge those that get stored, and disconnect. */
  close?(): unknown;
}

/**
 * A source that ends, which declares `finite: true`. The runtime pulls blocks as it has room for them. Cut blocks by
 * their content alone, so that results do not depend on how fast they are read.
 */
export interface Reader {
  read(position: string | undefined, options: ReadOptions): AsyncIterable<Block>;
}

/** A list of rows, or a map of them by key. Each row is stored as JSON. */
export type TableContent = Iterable<unknown> | Map<string | number, unknown>;

/** The field that tells a list's rows apart, unless the table's `key` names another. */
export const DEFAULT_TABLE_KEY = 'id';

/** The rows that a table has now, which may be from before a restart. */
export interface HeldRows {
  readonly size: number;
  keys(): Iterable<string>;
}

/**
 * The runtime calls `read`, works out which rows have changed, waits for the table's `every`, and calls it again. After
 * a throw it calls `close`, backs off for at least the error's `waitMs`, and opens the table anew.
 */
export interface TableReader {
  /** Gives all rows, or nothing if they are sure to be those that this reader last gave. */
  read(held: HeldRows): TableContent | undefined | Promise<TableContent | undefined>;
  close?(): unknown;
}

export interface TableConnector<Schema extends SettingsSchema = SettingsSchema>
  extends Definition<Schema, TableReader> {
  kind: 'table';
  settings: Schema;
  traits: Traits;
}

export interface SinkConnector<Schema extends SettingsSchema = SettingsSchema> extends Definition<Schema, Writer> {
  kind: 'sink';
  settings: Schema;
  traits: SinkTraits;
}

export interface SourceConnector<Schema extends SettingsSchema = SettingsSchema>
  extends Definition<Schema, Poller | Listener | Reader> {
  kind: 'source';
  settings: Schema;
  traits: SourceTraits;
}

/**
 * Makes a sink, which gets an outbox on disk, batching, retries and metrics from the runtime.
 *
 * @example
 * export default defineSink({
 *   settings: { url: param.required(param.text()) },
 *   open: ({ url }) => ({ write: (records) => post(url, records) }),
 * });
 */
export function defineSink<Schema extends SettingsSchema = undefined>(
  definition: Definition<Schema, Writer> & SinkTraits,
): SinkConnector<Schema> {
  return { kind: 'sink', ...withTraitsApart(definition) };
}

/**
 * Makes a source, whose messages the runtime journals and then decodes like those of any other.
 *
 * @example
 * export default defineSource({
 *   open: () => ({
 *     async poll(after = '0') {
 *       const rows = await rowsAfter(after);
 *       return { values: rows, position: rows.at(-1)?.id };
 *     },
 *   }),
 * });
 */
export function defineSource<Schema extends SettingsSchema = undefined>(
  definition: Definition<Schema, Poller | Listener | Reader> & SourceTraits,
): SourceConnector<Schema> {
  return { kind: 'source', ...withTraitsApart(definition) };
}

/**
 * Makes a table, whose rows the runtime keeps, through outages and restarts, for services to look up.
 *
 * @example
 * export default defineTable({
 *   open: () => ({ read: () => directory.listDrivers() }),
 * });
 */
export function defineTable<Schema extends SettingsSchema = undefined>(
  definition: Definition<Schema, TableReader> & Traits,
): TableConnector<Schema> {
  return { kind: 'table', ...withTraitsApart(definition) };
}

function withTraitsApart<Schema extends SettingsSchema, Opened>(
  definition: Definition<Schema, Opened>,
): Definition<Schema, Opened> & { settings: Schema; traits: Traits } {
  const { description, settings, docs, check, inspect, open, ...traits } = definition;
  return { description, settings: settings as Schema, docs, check, inspect, open, traits };
}

/** An MQTT PUBLISH of QoS 1 or 2. */
export interface Packet {
  id: number;
  duplicate: boolean;
  topic: string | Uint8Array;
  payload: string | Uint8Array;
}

/** One connection of an MQTT session. */
export interface SenderLink {
  /**
   * Appends the message, if there is one, unless the packet is a redelivery of one that the journal has. Call the
   * inlet's `stored` in the same synchronous run, and acknowledge either kind when that resolves.
   */
  receive(packet: Packet, message: RawMessage | undefined): void;
  /** The sender has shown that it has the acknowledgement of this packet id, and so of all before it. */
  confirm(id: number): void;
  close(): void;
}

/** A live source's way into the journal. */
export interface Inlet {
  /** Copies the message into the journal's next batch. It is not yet safe to acknowledge. */
  append(message: RawMessage): void;
  /** Appends the message, unless the source has lately had it under this id. */
  appendOnce(id: string, message: RawMessage): void;
  /** For a sender that repeats what was not acknowledged. Unless it has `resumed`, its earlier packets are forgotten. */
  sender(name: string, resumed: boolean): SenderLink;
  /** What the source wants to know at its next start, whatever its settings are by then. It is stored as messages are. */
  get note(): string | undefined;
  set note(text: string);
  /**
   * For a source that can resume: where it would, after all that it appended. Call it in the same synchronous run as
   * those appends, and the position reaches the disk with them or not at all.
   */
  reached(position: string): void;
  /**
   * Resolves, in call order, once all that was appended is on disk; only then may the source acknowledge. It waits
   * while the journal is full, which is how the runtime pushes back. If it rejects, acknowledge nothing.
   * A sender that goes on without the acknowledgement can wait `withinMs`, so that one sync serves many messages.
   * Even `Infinity` waits no longer than the workflow's `syncInterval`.
   */
  stored(withinMs?: number): Promise<void>;
  /** For how many milliseconds a source may leave its input unread, so that it gathers. */
  readonly latency: number;
  /** Say `true` once subscribed, with what falls short if anything does, and `false`, with the cause, while not. */
  connected(up: boolean, problem?: string): void;
}

export interface Block {
  messages: RawMessage[];
  /** Where reading resumes after this block. It is journalled in the same write as the messages. */
  position: string;
  /** @internal The same messages as journal entries, which the journal takes in one piece and may alter. */
  entries?: Buffer;
  /** The event time of each message, from a source that gives them in order. Such sources are merged by time. */
  times?: number[];
  /** What the position refers to, if that is too large to repeat at every tick. It is journalled when it changes. */
  note?: string;
}

export interface ReadOptions {
  /** The last note that the journal has from this source. */
  note?: string;
  /** Ends a read that is long in giving its next block, such as one that sorts first. */
  signal?: AbortSignal;
}

/** What a sink may tell the runtime during one `write`. */
export interface Receipt<Item = OutputRecord> {
  /**
   * The destination refuses this record. It becomes a dead letter if the destination takes others; if it refuses them
   * all, it is down and the records wait. `detail` is the destination's own words, with secrets hidden.
   */
  reject(record: Item, cause: string, detail?: string): void;
  /** The destination works, and the record itself is at fault. It becomes a dead letter whatever happens to others. */
  rejectForGood(record: Item, cause: string): void;
  /** How many records the outbox had before the first of this write. It is the same each time that one is delivered. */
  readonly position: number;
  /**
   * The write's first `count` records are delivered or rejected. A `mark` is on disk, with that count, before this
   * resolves, so a sink can note what it is about to do.
   */
  settled(count: number, mark?: string): Promise<void>;
  /** While it holds, which it may after `settled`, send no more. Settle what is on its way, and resolve the write. */
  readonly halted: boolean;
  /** Why a sink that retries by itself is getting no further. It shows in the status until the next progress. */
  waiting(problem: string): void;
  /** What falls short although records are delivered. The status shows these in place of those of the last call. */
  warn(...warnings: string[]): void;
}

export interface ConnectorContext {
  workflow: string;
  /** The source's or sink's name. */
  name: string;
  /** Made once per data directory, so that client ids are stable and differ between installations. */
  instanceId: string;
  broker: BrokerSpec;
  /** Where the embedded broker stores its sessions. Left out: it has them only in memory. */
  dataDir?: string;
  /** The workflow as it stands, which may have changed since this connector was made. */
  currentSpec?(): WorkflowSpec;
  /** The `cluster` block's, for a Kafka connector with no brokers of its own. */
  kafka?: KafkaConnectionSpec;
  /** @internal For a view's sink. */
  writeView?: ViewWriter;
  log: Logger;
}
