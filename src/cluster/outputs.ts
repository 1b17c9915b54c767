/**
 * Output records and dead letters as Kafka messages. A sink's records go straight to its topic if that is on the
 * cluster's Kafka, and otherwise to its outbox.
 */

import { randomUUID } from 'node:crypto';
import { inDigits, SAMPLE_BYTES } from '../base/limits.js';
import type { KafkaMessage } from '../kafka/session.js';
import { ID_HEADER, type Outgoing } from '../kafka/writers.js';
import {
  count,
  type DeadLetter,
  isUnreadable,
  REJECTED,
  rejectionJson,
  type Tally,
  withoutSecrets,
} from '../runtime/index.js';
import { asBuffer } from '../storage/byte-writer.js';
import {
  type EncodedRecords,
  type OutputRecord,
  outputRecordEnd,
  readOutputRecords,
} from '../storage/output-records.js';
import type { Plan } from '../workflow/plan.js';
import type { TopologyNode } from '../workflow/topology.js';
import { MAX_ITEM_BYTES, PIECE_BYTES, stamped, unstamped } from './formats.js';
import { writesDirectly } from './stages.js';
import type { Topics } from './topics.js';

/** Kafka's usual limit. A message that the broker refused would fail its transaction at every try. */
const MAX_DIRECT_BYTES = 1_000_000;

/** `total` is this task's tally for the sink, which already counts these records. Other tasks gave it `earlier`. */
export function* sinkMessages(
  topics: Topics,
  plan: Plan,
  name: string,
  parts: EncodedRecords[],
  total: Tally,
  earlier = 0,
): Generator<Outgoing> {
  const sink = plan.spec.sinks[name];
  const bytes = asBuffer(Buffer.concat(parts.map((part) => part.bytes)));
  const refuse = refusal(topics, name, total);
  if (writesDirectly(sink)) {
    for (const record of readOutputRecords(bytes)) {
      const { id, route, payload } = record;
      yield payload.length + Buffer.byteLength(route) < MAX_DIRECT_BYTES
        ? { topic: sink.topic, key: route || undefined, value: payload, headers: [{ [ID_HEADER]: id }] }
        : refuse(record, MAX_DIRECT_BYTES);
    }
    return;
  }

  const first = earlier + total.out - parts.reduce((sum, part) => sum + part.count, 0);
  yield* outboxMessages(topics.outbox(plan.ids[name]), first, bytes, refuse);
}

/** The same for a branch's log. `logged` counts what each log has been given, and is moved on. */
export function logMessages(
  topics: Topics,
  { id, name }: TopologyNode,
  parts: EncodedRecords[],
  total: Tally,
  logged: Record<number, number>,
): Outgoing[] {
  const [first, before] = [logged[id] ?? 0, total.out];
  const bytes = asBuffer(Buffer.concat(parts.map((part) => part.bytes)));
  const messages = [...outboxMessages(topics.outbox(id), first, bytes, refusal(topics, name, total))];
  logged[id] = parts.reduce((sum, { count }) => sum + count, first) - (before - total.out);
  return messages;
}

type Refuse = (record: OutputRecord, limit: number) => Outgoing;

function refusal(topics: Topics, node: string, total: Tally): Refuse {
  return (record, limit) => {
    total.out--;
    count(total.deadLetters, REJECTED);
    return letterMessage(topics, rejectionJson(node, { record, error: `it is larger than ${limit} bytes` }));
  };
}

/** Each message holds the number of its first record, then whole records. */
function* outboxMessages(topic: string, first: number, bytes: Buffer, refuse: Refuse): Generator<Outgoing> {
  let next = first;
  for (let start = 0, end = 0; start < bytes.length; start = end) {
    const number = Buffer.allocUnsafe(8);
    number.writeDoubleLE(next);
    for (; end < bytes.length && end - start < PIECE_BYTES; next++) {
      const after = outputRecordEnd(bytes, end);
      if (after - end > MAX_ITEM_BYTES) break;
      end = after;
    }
    if (end > start) {
      yield { topic, partition: 0, value: stamped(number, bytes.subarray(start, end)) };
    } else {
      end = outputRecordEnd(bytes, start);
      yield refuse(readOutputRecords(bytes.subarray(start, end))[0], MAX_ITEM_BYTES);
    }
  }
}

export function splitOutboxMessage(message: KafkaMessage): { first: number; records: Buffer } {
  const bytes = unstamped(message);
  return { first: bytes.readDoubleLE(0), records: bytes.subarray(8) };
}

export function readOutboxMessage(message: KafkaMessage): { first: number; records: OutputRecord[] } {
  const { first, records } = splitOutboxMessage(message);
  return { first, records: readOutputRecords(records) };
}

/** The key of all in the topic that compaction may delete. */
export const EXPENDABLE = 'expendable';

const fits = (json: string): boolean => Buffer.byteLength(json) <= MAX_ITEM_BYTES;
const start = (text: string): string => text.slice(0, SAMPLE_BYTES);

export function letterMessage(topics: Pick<Topics, 'letters'>, letter: string): Outgoing {
  const json = withoutSecrets(letter);
  const key = isUnreadable(json) ? EXPENDABLE : randomUUID();
  return { topic: topics.letters, partition: 0, key, value: stamped(Buffer.from(fits(json) ? json : shortened(json))) };
}

/** A letter that Kafka would refuse keeps only the start of its error, and if need be of what it holds. */
function shortened(json: string): string {
  const whole = JSON.parse(json) as DeadLetter & { packed?: string };
  const letter = { ...whole, error: start(whole.error) };
  if (fits(JSON.stringify(letter))) return JSON.stringify(letter);
  const { record, packed: _packed, message, ...rest } = letter;
  return JSON.stringify({
    ...rest,
    record: record === undefined ? undefined : start(JSON.stringify(record)),
    message: message && { ...message, topic: start(message.topic), payload: start(message.payload) },
    noRetry: `it was larger than a cluster's limit of ${inDigits(MAX_ITEM_BYTES)} bytes, so only its start was kept`,
  } satisfies DeadLetter);
}
