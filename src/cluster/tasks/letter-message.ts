import type { Outgoing } from '../../kafka/writers.js';
import { inDigits, SAMPLE_BYTES } from '../../limits.js';
import type { DeadLetter } from '../../runtime/engine/dead-letter.js';
import { MAX_ITEM_BYTES, stamped } from '../formats.js';
import type { Topics } from '../topics.js';

/** A letter that Kafka would refuse keeps only the start of what it holds. */
export function letterMessage(topics: Pick<Topics, 'letters'>, json: string): Outgoing {
  const fits = Buffer.byteLength(json) <= MAX_ITEM_BYTES;
  return { topic: topics.letters, partition: 0, value: stamped(Buffer.from(fits ? json : shortened(json))) };
}

function shortened(json: string): string {
  const { record, message, error, ...rest } = JSON.parse(json) as DeadLetter;
  const start = (text: string): string => text.slice(0, SAMPLE_BYTES);
  return JSON.stringify({
    ...rest,
    error: start(error),
    record: record === undefined ? undefined : start(JSON.stringify(record)),
    message: message && { ...message, topic: start(message.topic), payload: start(message.payload) },
    noRetry: `it was larger than a cluster's limit of ${inDigits(MAX_ITEM_BYTES)} bytes, so only its start was kept`,
  } satisfies DeadLetter);
}
