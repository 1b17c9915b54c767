/** Reads a workflow's results as its own consumer would: from a topic, or from the end of a file. */
import { closeSync, fstatSync, openSync, readSync } from 'node:fs';
import { ContraflowError, messageOf } from '../base/errors.js';
import { toMqttFilter } from '../workflow/topics.js';
import { type Credentials, linkTo } from './broker-link.js';
import type { MqttAddress } from './target.js';

export interface ResultReader {
  /** Why it stopped reading, if it did. */
  problem?: string;
  close(): Promise<void>;
}

const POLL_MS = 5;
const NEWLINE = 10;

export async function readTopic(
  { broker, topic }: MqttAddress,
  credentials: Credentials,
  message: (result: Buffer) => void,
): Promise<ResultReader> {
  const link = await linkTo(broker, credentials, { message });
  const reader: ResultReader = { close: link.end };
  const cut = link.closed.then((cause) => (reader.problem = cause));
  const subscribed = link.client.subscribeAsync(toMqttFilter(topic), { qos: 1 });
  const problem = await Promise.race([cut, subscribed.then(() => undefined, messageOf)]);
  if (problem === undefined) return reader;
  await link.end();
  throw new ContraflowError('UNREACHABLE', `Cannot subscribe to ${topic}: ${problem}`);
}

export function readFileEnd(file: string, line: (result: Buffer) => void): ResultReader {
  const descriptor = open(file);
  const block = Buffer.allocUnsafe(1 << 20);
  let position = fstatSync(descriptor).size;
  let rest = Buffer.alloc(0);
  const poll = (): void => {
    const length = readSync(descriptor, block, 0, block.length, position);
    if (length === 0) return;
    position += length;
    rest = Buffer.concat([rest, block.subarray(0, length)]);
    for (let end = rest.indexOf(NEWLINE); end >= 0; end = rest.indexOf(NEWLINE)) {
      line(rest.subarray(0, end));
      rest = rest.subarray(end + 1);
    }
  };
  const timer = setInterval(poll, POLL_MS);
  return {
    async close() {
      clearInterval(timer);
      closeSync(descriptor);
    },
  };
}

function open(file: string): number {
  try {
    const descriptor = openSync(file, 'r');
    if (fstatSync(descriptor).isFile()) return descriptor;
    closeSync(descriptor);
    throw new Error('it is not a file');
  } catch (error) {
    const hint = 'Name it with --results-file, or use --audit counts.';
    throw new ContraflowError('BAD_REQUEST', { place: { file }, message: `cannot be read: ${messageOf(error)}`, hint });
  }
}
