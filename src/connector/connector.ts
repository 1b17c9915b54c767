/**
 * What passes between the runtime and a connector. `define.ts` says how a connector is written, and `connect.ts` makes
 * of it the `Source` or `Sink` below, which is all that the runtime knows.
 */
import type { RawMessage } from '../storage/entries.js';
import type { OutputRecord } from '../storage/output-records.js';
import type { Logger } from '../telemetry/logger.js';
import type { BrokerSpec, KafkaConnectionSpec, SinkSpec, SourceSpec, WorkflowSpec } from '../workflow/spec.js';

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
   * Pass `urgent` when the sender can send no more until it is acknowledged, so that the journal does not linger.
   */
  stored(urgent?: boolean): Promise<void>;
  /** How many milliseconds the journal lingers. A source may leave its input unread for as long, and then be urgent. */
  readonly syncInterval: number;
  /** Say `true` once subscribed, with what falls short if anything does, and `false`, with the cause, while not. */
  connected(up: boolean, problem?: string): void;
}

/** A source with no end. The runtime calls `start` once, then `stop` once. They keep the promises of a `Listener`. */
export interface LiveSource {
  kind: 'live';
  start(inlet: Inlet, position?: string): Promise<void>;
  readonly unanswered?: boolean;
  stop(): Promise<void>;
}

export interface Block {
  messages: RawMessage[];
  /** Where reading resumes after this block. It is journalled in the same write as the messages. */
  position: string;
  /** What the position refers to, if that is too large to repeat at every tick. It is journalled when it changes. */
  note?: string;
}

export interface ReadOptions {
  /** The last note that the journal has from this source. */
  note?: string;
  /** Ends a read that is long in giving its next block, such as one that sorts first. */
  signal?: AbortSignal;
}

/** A source that ends. It keeps the promises of a `Reader`. */
export interface FiniteSource {
  kind: 'finite';
  read(position: string | undefined, options?: ReadOptions): AsyncIterable<Block>;
}

export type Source = LiveSource | FiniteSource;

/** What a sink may tell the runtime during one `write`. */
export interface Receipt<Item = OutputRecord> {
  /**
   * The destination refuses this record. It becomes a dead letter if the destination takes others; if it refuses them
   * all, it is down and the records wait. `detail` is the destination's own words, with secrets hidden.
   */
  reject(record: Item, cause: string, detail?: string): void;
  /** The write's first `count` records are delivered or rejected. */
  settled(count: number): Promise<void>;
  /** While it holds, which it may after `settled`, send no more. Settle what is on its way, and resolve the write. */
  readonly halted: boolean;
  /** Why a sink that retries by itself is getting no further. It shows in the status until the next progress. */
  waiting(problem: string): void;
}

/**
 * The runtime calls `open`, then `write` with one batch at a time, then `close`. After any rejection it calls
 * `close`, backs off, and starts again with a new sink from the first record that was not settled or written.
 * A mark is the sink's own note of how far it got. It is stored with the outbox's cursor, which may lag in a crash.
 */
export interface Sink {
  /** Takes the stored mark. The mark that it returns is stored before the first write. */
  open(mark: string | undefined): Promise<string | undefined>;
  /** Resolves, with a new mark, once the destination has every record that was not rejected, or it is halted. */
  write(records: OutputRecord[], receipt: Receipt): Promise<string | undefined>;
  /** May be called during `open` or `write`, which must then settle soon. */
  close(): Promise<void>;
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
  log: Logger;
}

/** Used on the main thread. */
export interface Connectors {
  source(spec: SourceSpec, context: ConnectorContext): Source;
  sink(spec: SinkSpec, context: ConnectorContext): Sink;
  /** Throws if a connector of the workflow could never work here. */
  check?(spec: WorkflowSpec): void;
}
