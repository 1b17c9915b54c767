/** How records become a request. */
import type { OutputRecord } from '../../storage/output-records.js';
import type { HttpSinkSpec } from '../../workflow/spec.js';
import type { Content } from './client.js';

/** Half of the 8 KiB of headers that common servers allow. */
const MAX_IDS_BYTES = 4096;

const headerId = ({ id }: OutputRecord): string => id.replace(/[^!-~]+|[,%]/g, encodeURIComponent);

/** The records from `from` on that go in one request: at least one. */
export function nextBatch(records: OutputRecord[], from: number, most: number, spec: HttpSinkSpec): OutputRecord[] {
  const batch = records.slice(from, from + (spec.body === 'record' ? 1 : most));
  if (spec.envelope) return batch;
  let bytes = 0;
  return batch.filter((record, index) => {
    bytes += headerId(record).length + 1;
    return index === 0 || bytes <= MAX_IDS_BYTES;
  });
}

export function contentOf(batch: OutputRecord[], { body, envelope }: HttpSinkSpec): Content {
  const items = batch.map(({ id, payload }) =>
    envelope ? `{"id":${JSON.stringify(id)},"record":${payload}}` : payload.toString(),
  );
  const text = body === 'array' ? `[${items.join(',')}]` : items.join('\n') + (body === 'ndjson' ? '\n' : '');
  const headers: Content['headers'] = {
    'content-type': body === 'ndjson' ? 'application/x-ndjson' : 'application/json',
  };
  if (!envelope) headers['contraflow-ids'] = batch.map(headerId).join(',');
  const traceparent = batch.find((record) => record.traceparent)?.traceparent;
  if (traceparent) headers.traceparent = traceparent;
  return { headers, body: Buffer.from(text) };
}
