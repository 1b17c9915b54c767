import { messageOf } from '../../base/errors.js';
import type { Encoder } from '../../formats/codec.js';
import { ByteWriter } from '../../storage/byte-writer.js';
import { type EncodedRecords, writeOutputRecord } from '../../storage/output-records.js';
import { type IdTag, taggedId } from '../../workflow/plan.js';
import type { Batch } from '../engine/batch.js';
import type { DeadLetter } from '../engine/dead-letter.js';
import { Outcome } from '../engine/outcome.js';
import { ENCODED_INPUT } from '../engine/retry.js';

/** Turns an epoch's records into what the sink's outbox stores, so that the main thread only moves bytes. */
export function encodeForSink(
  name: string,
  encoder: Encoder,
  input: Batch,
  tags: IdTag[] | undefined,
): [Outcome, EncodedRecords] {
  const began = performance.now();
  const outcome = new Outcome();
  const out = new ByteWriter(input.length * 192);
  for (let row = 0; row < input.length; row++) {
    const record = input.values[row];
    const id = taggedId(input.id(row), tags ?? []);
    try {
      if (input.inputOf(row) === ENCODED_INPUT) {
        const { message } = record as Required<DeadLetter>;
        writeOutputRecord(out, id, message.topic, Buffer.from(message.payload, message.encoding));
      } else writeOutputRecord(out, id, encoder.route(record), encoder.payload(record));
      outcome.tally.out++;
    } catch (error) {
      const origin = { id: input.id(row), node: name, time: input.time(row), input: input.inputOf(row) };
      outcome.reject({ ...origin, reason: 'encode', error: messageOf(error), record });
    }
  }
  outcome.tally.in = input.length;
  outcome.tally.cpuMs = performance.now() - began;
  return [outcome, { count: outcome.tally.out, bytes: out.bytes() }];
}
