/** A sink's records go straight to its topic if that is on the cluster's Kafka, and otherwise to its outbox. */
import type { KafkaMessage } from '../../kafka/library.js';
import { ID_HEADER, type Outgoing } from '../../kafka/writers.js';
import { count, type Tally } from '../../runtime/engine/outcome.js';
import { REJECTED, rejectionJson } from '../../runtime/io/rejections.js';
import { asBuffer } from '../../storage/byte-writer.js';
import {
  type EncodedRecords,
  type OutputRecord,
  outputRecordEnd,
  readOutputRecords,
} from '../../storage/output-records.js';
import type { Plan } from '../../workflow/plan.js';
import { PIECE_BYTES, stamped, unstamped } from '../formats.js';
import { writesDirectly } from '../stages.js';
import type { Topics } from '../topics.js';
import { letterMessage } from './dispatch.js';

/** Kafka's usual limit. A message that the broker refused would fail its transaction at every try. */
const MAX_DIRECT_BYTES = 1_000_000;

/** `total` is the sink's tally, which already counts these records. */
export function* sinkMessages(
  topics: Topics,
  plan: Plan,
  name: string,
  parts: EncodedRecords[],
  total: Tally,
): Generator<Outgoing> {
  const sink = plan.spec.sinks[name];
  const bytes = asBuffer(Buffer.concat(parts.map((part) => part.bytes)));
  if (!writesDirectly(sink)) {
    const first = total.out - parts.reduce((sum, part) => sum + part.count, 0);
    yield* outboxMessages(topics.outbox(plan.ids[name]), first, bytes);
    return;
  }
  for (const record of readOutputRecords(bytes)) {
    const { id, route, payload } = record;
    if (payload.length + route.length < MAX_DIRECT_BYTES) {
      yield { topic: sink.topic, key: route || undefined, value: payload, headers: [{ [ID_HEADER]: id }] };
      continue;
    }
    total.out--;
    count(total.deadLetters, REJECTED);
    yield letterMessage(topics, rejectionJson(name, { record, error: `it is larger than ${MAX_DIRECT_BYTES} bytes` }));
  }
}

/** Each message holds the number of its first record, then whole records. */
function* outboxMessages(topic: string, first: number, bytes: Buffer): Generator<Outgoing> {
  for (let start = 0, next = first; start < bytes.length; ) {
    const number = Buffer.allocUnsafe(8);
    number.writeDoubleLE(next);
    let end = start;
    for (; end < bytes.length && end - start < PIECE_BYTES; next++) end = outputRecordEnd(bytes, end);
    yield { topic, partition: 0, value: stamped(number, bytes.subarray(start, end)) };
    start = end;
  }
}

export function readOutboxMessage(message: KafkaMessage): { first: number; records: OutputRecord[] } {
  const bytes = unstamped(message);
  return { first: bytes.readDoubleLE(0), records: readOutputRecords(bytes.subarray(8)) };
}
