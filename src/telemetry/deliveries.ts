/** Finds the records of traced messages among those that go to a sink, by the journal position in their ids. */
import type { OutputRecord } from '../storage/output-records.js';
import { inSpan } from './tracing.js';

/** A sink that is down, or runs on another node, must not make the list grow. */
const MAX_EXPECTED = 200;

export interface ExpectedDelivery {
  workflow: string;
  sink: string;
  seq: number;
  traceparent: string;
}

type SinkName = Pick<ExpectedDelivery, 'workflow' | 'sink'>;

const expected = new Map<string, Map<number, string>>();
const keyOf = ({ workflow, sink }: SinkName): string => `${workflow}/${sink}`;
const seqOf = (record: OutputRecord): number => Number.parseInt(record.id, 10);

export function expectDelivery(delivery: ExpectedDelivery): void {
  const traces = expected.get(keyOf(delivery)) ?? new Map<number, string>();
  expected.set(keyOf(delivery), traces.set(delivery.seq, delivery.traceparent));
  if (traces.size > MAX_EXPECTED) traces.delete(traces.keys().next().value as number);
}

/** Runs `write` in a span for each traced message, and first gives that message's records the span's `traceparent`. */
export async function traceDelivery(
  name: SinkName,
  records: OutputRecord[],
  write: () => Promise<void>,
): Promise<void> {
  const traces = expected.get(keyOf(name));
  if (!traces?.size || records.length === 0) return write();
  const [first, last] = [seqOf(records[0]), seqOf(records[records.length - 1])];
  const attributes = { 'contraflow.workflow': name.workflow, 'contraflow.node': name.sink };
  let traced = write;
  for (const [seq, parent] of traces) {
    const own = seq < first || seq > last ? [] : recordsOf(records, seq);
    if (own.length === 0) continue;
    const inner = traced;
    traced = () =>
      inSpan(`deliver ${name.sink}`, { parent, kind: 'producer', attributes }, ({ traceparent }) => {
        for (const record of own) record.traceparent = traceparent;
        return inner();
      });
  }
  await traced();
  // The last message may have more records in the next write.
  for (const seq of traces.keys()) if (seq < last) traces.delete(seq);
}

/** An outbox is in journal order. */
function recordsOf(records: OutputRecord[], seq: number): OutputRecord[] {
  let [low, high] = [0, records.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (seqOf(records[middle]) < seq) low = middle + 1;
    else high = middle;
  }
  while (high < records.length && seqOf(records[high]) === seq) high++;
  return records.slice(low, high);
}
