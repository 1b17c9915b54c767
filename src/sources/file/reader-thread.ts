/** The entry point of the thread that reads one file source to its end. */

import { workerData } from 'node:worker_threads';
import { postEvent, serveCalls } from '../../base/threads.js';
import type { ReadLog } from './blocks.js';
import { OrderedReader, type ReadRequest } from './ordered-reader.js';
import { blockPacker, type LogEvent, type ReaderCalls } from './reading.js';

const forward =
  (level: LogEvent['level']): ReadLog['info'] =>
  (fields, message) =>
    postEvent({ level, fields, message } satisfies LogEvent);

const blocks = new OrderedReader(workerData as ReadRequest, { info: forward('info'), warn: forward('warn') }).read();
const pack = blockPacker();

serveCalls({
  async next() {
    const { done, value } = await blocks.next();
    return done ? undefined : pack(value);
  },
} satisfies ReaderCalls);
