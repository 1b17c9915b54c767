import { randomUUID } from 'node:crypto';
import { inDigits, SAMPLE_BYTES } from '../../base/limits.js';
import type { Outgoing } from '../../kafka/writers.js';
import { type DeadLetter, isUnreadable, withoutSecrets } from '../../runtime/engine/dead-letter.js';
import { MAX_ITEM_BYTES, stamped } from '../formats.js';
import type { Topics } from '../topics.js';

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
