/** Turns a connector's definition into a `Source` or a `Sink`, which is all that the runtime knows of it. */

import { isUtf8 } from 'node:buffer';
import { setTimeout as sleep } from 'node:timers/promises';
import { unpack } from 'msgpackr';
import { Backoff } from '../base/backoff.js';
import { ContraflowError, type ErrorCode, messageOf } from '../base/errors.js';
import { MAX_PAYLOAD_BYTES, SAMPLE_BYTES, tooLarge } from '../base/limits.js';
import { toMilliseconds } from '../base/quantities.js';
import { redact } from '../base/redaction.js';
import type { RawMessage } from '../storage/entries.js';
import type { OutputRecord } from '../storage/output-records.js';
import type { SinkSpec, SourceSpec, SourceTraits, TableSpec, WorkflowSpec } from '../workflow/spec.js';
import { suggestOrList } from '../workflow/suggest.js';
import type {
  Block,
  ConnectorContext,
  Inlet,
  Listener,
  OpenContext,
  Poller,
  PollResult,
  Reader,
  ReadOptions,
  Receipt,
  SinkRecord,
  TableReader,
  ValueWriter,
  Writer,
} from './define.js';

/** A source with no end. The runtime calls `start` once, then `stop` once. They keep the promises of a `Listener`. */
export interface LiveSource {
  kind: 'live';
  start(inlet: Inlet, position?: string): Promise<void>;
  readonly unanswered?: boolean;
  stop(): Promise<void>;
}

/** A source that ends. It keeps the promises of a `Reader`. */
export interface FiniteSource {
  kind: 'finite';
  read(position: string | undefined, options?: ReadOptions): AsyncIterable<Block>;
}

export type Source = LiveSource | FiniteSource;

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
  /** No more records will come. */
  finish?(): Promise<void>;
  /** May be called during `open` or `write`, which must then settle soon. */
  close(): Promise<void>;
}

/** Used on the main thread. */
export interface Connectors {
  source(spec: SourceSpec, context: ConnectorContext): Source;
  table(spec: TableSpec, context: OpenContext): Promise<TableReader>;
  sink(spec: SinkSpec, context: ConnectorContext): Sink;
  /** Throws if a connector of the workflow could never work here. */
  check?(spec: WorkflowSpec): void;
}

const DEFAULT_POLL_MS = 1000;
const POLL_KEYS: string[] = ['values', 'position', 'more', 'note'] satisfies (keyof PollResult)[];
const POLL_BACKOFF = { firstMs: 200, longestMs: 10_000, jitter: 0.5 };

interface Openable<Settings, Opened> {
  open(settings: Settings, context: OpenContext): Opened | Promise<Opened>;
}

/** One life of a sink. The connector is opened by the runtime's `open`, so a failure there is retried like any other. */
export function connectSink<Settings>(
  connector: Openable<Settings, Writer>,
  settings: Settings,
  context: ConnectorContext,
): Sink {
  const closing = new AbortController();
  let opening: Promise<Writer> | undefined;
  let writer: Writer | undefined;
  const closed = (): Error => new Error('The sink was closed.');
  const failed = (error: unknown): never => {
    throw asFailure('SINK_FAILED', error);
  };

  const open = async (mark: string | undefined): Promise<string | undefined> => {
    opening = Promise.resolve(connector.open(settings, { ...context, signal: closing.signal }));
    writer = await opening;
    if (closing.signal.aborted) throw closed();
    if (!hasMethod(writer, 'write') && !hasMethod(writer, 'writeBytes')) {
      throw new Error("The sink's open() must give an object with a write(records) function.");
    }
    return writer.start?.(mark);
  };
  const write = async (records: OutputRecord[], receipt: Receipt): Promise<string | undefined> => {
    if (!writer) throw new Error('The sink is not open.');
    return 'writeBytes' in writer ? writer.writeBytes(records, receipt) : writeValues(writer, records, receipt);
  };
  return {
    open: (mark) => open(mark).catch(failed),
    write: (records, receipt) => write(records, receipt).catch(failed),
    finish: async () => (await opening?.catch(() => undefined))?.finish?.().catch(failed),
    async close() {
      if (closing.signal.aborted) return;
      closing.abort(closed());
      await (writer ?? (await opening?.catch(() => undefined)))?.close?.();
    },
  };
}

/** The records are plain objects, so that `JSON.stringify(records)` does what a user expects. */
async function writeValues(writer: ValueWriter, stored: OutputRecord[], receipt: Receipt): Promise<string | undefined> {
  const records = stored.map(({ id, payload, route, traceparent }) => {
    const record: SinkRecord = { id, value: valueOfPayload(payload) };
    if (route !== '') record.route = route;
    if (traceparent) record.traceparent = traceparent;
    return record;
  });
  const storedOf = ({ id }: SinkRecord): OutputRecord => {
    const record = stored.find((candidate) => candidate.id === id);
    if (!record) throw new Error('receipt.reject() takes one of the records of this write.');
    return record;
  };
  const mark = await writer.write(records, {
    reject: (record, cause, detail) => receipt.reject(storedOf(record), cause, detail),
    rejectForGood: (record, cause) => receipt.rejectForGood(storedOf(record), cause),
    position: receipt.position,
    settled: (count, mark) => receipt.settled(count, mark),
    waiting: (problem) => receipt.waiting(problem),
    warn: (...warnings) => receipt.warn(...warnings),
    get halted() {
      return receipt.halted;
    },
  });
  // A short `write` returns whatever its last call did, which is no mark unless the sink asks for marks.
  return writer.start && typeof mark === 'string' ? mark : undefined;
}

/** A record keeps the format in which it entered the outbox, which need not be its sink's present one. */
export function valueOfPayload(payload: Buffer): unknown {
  try {
    return JSON.parse(payload.toString());
  } catch {
    return isUtf8(payload) ? payload.toString() : unpack(payload);
  }
}

type Opened = Poller | Listener | Reader;

/** One run of a source. The connector is opened when the runtime starts it, after the one that it replaces has stopped. */
export function connectSource<Settings>(
  connector: Openable<Settings, Opened> & { traits: SourceTraits },
  settings: Settings,
  context: ConnectorContext,
): Source {
  const closing = new AbortController();
  if (connector.traits.finite) {
    return {
      kind: 'finite',
      async *read(position, options = {}) {
        const reader = await connector.open(settings, { ...context, signal: options.signal ?? closing.signal });
        if (!hasMethod(reader, 'read')) throw wrongShape(context, 'read(position)');
        for await (const block of (reader as Reader).read(position, options)) {
          const fits = (block.entries?.length ?? Infinity) <= MAX_PAYLOAD_BYTES || !block.messages.some(isTooLarge);
          yield fits ? block : { ...block, entries: undefined, messages: block.messages.map(limited) };
        }
      },
    };
  }

  let listener: Listener | undefined;
  return {
    kind: 'live',
    async start(inlet, position) {
      const opened = { ...context, signal: closing.signal };
      try {
        const source = await connector.open(settings, opened);
        if (hasMethod(source, 'poll')) listener = polling(source as Poller, opened);
        else if (hasMethod(source, 'start')) listener = source as Listener;
        else throw wrongShape(context, 'poll(position) or start(inlet)');
        await listener.start(withinSizeLimit(inlet), position);
      } catch (error) {
        if (error instanceof ContraflowError) throw error;
        const message = `The source "${context.name}" cannot start: ${describe(error)}`;
        throw new ContraflowError('SOURCE_FAILED', message, { cause: error });
      }
    },
    get unanswered() {
      return listener?.unanswered;
    },
    async stop() {
      if (closing.signal.aborted) return;
      closing.abort();
      await listener?.close?.();
    },
  };
}

function polling(poller: Poller, { signal, log }: OpenContext): Listener {
  const pauseMs = toMilliseconds(poller.every ?? DEFAULT_POLL_MS);
  const backoff = new Backoff(POLL_BACKOFF);
  let storing: Promise<void> | undefined;

  /** Polls until it has an answer. It gives none once the source is closed. */
  const nextAnswer = async (inlet: Inlet, position?: string): Promise<[RawMessage[], PollResult] | undefined> => {
    for (let logged: string | undefined; !signal.aborted; await backoff.wait(signal)) {
      try {
        const result = await poller.poll(position, inlet.note);
        checkPollResult(result);
        backoff.reset();
        return [Array.from(result.values, messageOfValue), result];
      } catch (error) {
        if (signal.aborted) break;
        const problem = describe(error);
        if (problem !== logged) log.warn({ problem }, 'The source cannot read; it keeps trying');
        logged = problem;
        inlet.connected(false, problem);
      }
    }
    return undefined;
  };

  const run = async (inlet: Inlet, position?: string): Promise<void> => {
    for (;;) {
      const answer = await nextAnswer(inlet, position);
      if (!answer || signal.aborted) return;
      const [messages, { position: reached, note, more }] = answer;
      inlet.connected(true);
      for (const message of messages) inlet.append(message);
      if (note !== undefined) inlet.note = note;
      const moved = reached !== undefined && String(reached) !== position;
      if (moved) {
        position = String(reached);
        inlet.reached(position);
      }
      // Waiting for the journal counts as activity, so a source with nothing new must not do it.
      storing = messages.length > 0 ? inlet.stored() : undefined;
      await storing;
      const hurries = more && (moved || messages.length > 0);
      await sleep(hurries ? 0 : pauseMs, undefined, { signal }).catch(() => {});
    }
  };

  return {
    start(inlet, position) {
      run(inlet, position).catch((error) => inlet.connected(false, `Cannot store messages: ${messageOf(error)}`));
    },
    async close() {
      await storing?.catch(() => {});
      await poller.close?.();
    },
  };
}

/** A misspelt `position` would bring the same values again for ever. */
function checkPollResult(result: PollResult): void {
  if (!result?.values || Array.isArray(result)) throw new Error('poll() must give { values, position }');
  const stray = Object.keys(result).find((key) => !POLL_KEYS.includes(key));
  if (stray !== undefined)
    throw new Error(`poll() gave the unknown key "${stray}". ${suggestOrList(stray, POLL_KEYS)}`);
}

/** A value with no JSON form becomes a dead letter, since polling again would only bring it back. */
function messageOfValue(value: unknown): RawMessage {
  if (value instanceof Uint8Array) return { payload: value };
  try {
    const payload: string | undefined = JSON.stringify(value);
    if (payload === undefined) throw new Error(`it is ${typeof value}`);
    return { payload };
  } catch (error) {
    return { payload: '', fault: `The value cannot be written as JSON: ${messageOf(error).split('\n')[0]}` };
  }
}

function isTooLarge({ payload }: RawMessage): boolean {
  // A character of a string takes at most three bytes.
  return payload.length * 3 > MAX_PAYLOAD_BYTES && Buffer.byteLength(payload) > MAX_PAYLOAD_BYTES;
}

/** A message that is too large becomes a dead letter with a sample. */
function limited(message: RawMessage): RawMessage {
  return isTooLarge(message)
    ? { payload: message.payload.slice(0, SAMPLE_BYTES), fault: tooLarge('The message') }
    : message;
}

function withinSizeLimit(inlet: Inlet): Inlet {
  return {
    append: (message) => inlet.append(limited(message)),
    appendOnce: (id, message) => inlet.appendOnce(id, limited(message)),
    sender: (name, resumed) => inlet.sender(name, resumed),
    reached: (position) => inlet.reached(position),
    stored: (withinMs) => inlet.stored(withinMs),
    connected: (up, problem) => inlet.connected(up, problem),
    get latency() {
      return inlet.latency;
    },
    get note(): string | undefined {
      return inlet.note;
    },
    set note(text: string) {
      inlet.note = text;
    },
  };
}

export function hasMethod(opened: unknown, name: string): boolean {
  return typeof Object(opened)[name] === 'function';
}

function wrongShape({ name }: ConnectorContext, method: string): ContraflowError {
  return new ContraflowError('SOURCE_FAILED', {
    message: `The open() of the source "${name}" must give an object with a ${method} function.`,
    hint: 'A source has poll or start. One that declares finite: true has read.',
  });
}

function asFailure(code: ErrorCode, error: unknown): ContraflowError {
  return error instanceof ContraflowError ? error : new ContraflowError(code, describe(error), { cause: error });
}

/** `fetch` says only "fetch failed", and keeps the reason in the error's cause. */
export function describe(error: unknown): string {
  const cause = error instanceof Error ? error.cause : undefined;
  if (!(cause instanceof Error) || error instanceof ContraflowError) return redact(messageOf(error));
  return redact(`${messageOf(error)}: ${messageOf(cause instanceof AggregateError ? cause.errors[0] : cause)}`);
}
