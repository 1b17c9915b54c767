/**
 * Decides where a file source is read. Framing, converting, timing and sorting rows cost CPU, so they run on a thread that lives
 * for one read. Its blocks cross as journal entries in one buffer.
 */
import { stat } from 'node:fs/promises';
import { Thread } from '../../base/threads.js';
import type { Block } from '../../connector/define.js';
import { ByteWriter } from '../../storage/byte-writer.js';
import { EntryCursor, EntryKind, type RawMessage, writeEntry } from '../../storage/entries.js';
import type { ReadLog } from './blocks.js';
import { packMessage } from './merge-sort.js';
import { OrderedReader, type ReadRequest } from './ordered-reader.js';

/** A thread takes longer to start than a file of this size takes to read. */
const SMALL_FILE_BYTES = 64 * 1024;
/** The thread works on this many blocks ahead, so that it need not wait for the main thread between them. */
const BLOCKS_AHEAD = 2;

/** What `reader-thread.ts` answers. Its `workerData` is the `ReadRequest`. */
export interface ReaderCalls {
  /** The next block from `blockPacker`, or `undefined` after the last. */
  next(): Promise<Uint8Array | undefined>;
}

export interface LogEvent {
  level: 'info' | 'warn';
  fields: Record<string, unknown>;
  message: string;
}

/** The blocks from the request's position to the end of the files. */
export async function* readFiles(request: ReadRequest, log: ReadLog, signal?: AbortSignal): AsyncGenerator<Block> {
  const file = await stat(request.spec.path).catch(() => undefined);
  // A read from a pipe may never return, and a thread that waits for one cannot be ended.
  if (file && (!file.isFile() || file.size <= SMALL_FILE_BYTES)) yield* new OrderedReader(request, log, signal).read();
  else yield* readOnThread(request, log, signal);
}

async function* readOnThread(request: ReadRequest, log: ReadLog, signal?: AbortSignal): AsyncGenerator<Block> {
  signal?.throwIfAborted();
  const thread = new Thread<ReaderCalls, LogEvent>('reader-thread.cjs', {
    resourceLimits: { maxYoungGenerationSizeMb: 12 },
    workerData: request,
    quiet: true,
    event: ({ level, fields, message }) => log[level](fields, message),
  });
  const abort = (): void => void thread.end(signal?.reason);
  signal?.addEventListener('abort', abort);
  const ask = (): Promise<Uint8Array | undefined> => {
    const answer = thread.call('next', []);
    // A failure is thrown in its turn, after the blocks before it.
    answer.catch(() => {});
    return answer;
  };
  const answers = Array.from({ length: BLOCKS_AHEAD }, ask);
  try {
    let block: Block | undefined;
    for (let bytes = await answers.shift(); bytes; bytes = await answers.shift()) {
      answers.push(ask());
      block = unpackBlock(bytes, block?.note);
      yield block;
    }
  } finally {
    signal?.removeEventListener('abort', abort);
    await thread.stop();
  }
}

/** Packs each block as an entry with its position, then one for each message. A long note is sent only when it changes. */
export function blockPacker(): (block: Block) => Uint8Array {
  let sentNote: string | undefined;
  let capacity = 1024;
  return ({ messages, position, note, times }) => {
    const out = new ByteWriter(capacity);
    // An empty note says that there is none.
    const head = { position, times, note: note === sentNote ? undefined : (note ?? '') };
    writeEntry(out, EntryKind.tick, 0, { payload: JSON.stringify(head) }, 0);
    for (const message of messages) packMessage(out, message);
    sentNote = note;
    capacity = Math.ceil(out.length * 1.25);
    return out.bytes();
  };
}

function unpackBlock(bytes: Uint8Array, earlierNote: string | undefined): Block {
  const entry = new EntryCursor(bytes);
  entry.next();
  const { note = earlierNote, ...head } = JSON.parse(entry.text()) as Omit<Block, 'messages'>;
  const entries = entry.bytes.subarray(entry.end);
  const messages: RawMessage[] = [];
  return {
    ...head,
    ...(note && { note }),
    entries,
    get messages() {
      while (entry.next()) messages.push(entry.message());
      return messages;
    },
  };
}
