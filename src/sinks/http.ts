/**
 * The HTTP sink. It sends one request at a time, so records arrive in order. It retries by itself, because starting a
 * write again would forget how far the search for a refused record had got, and under a rate limit might never find it.
 */

import { setTimeout as sleep } from 'node:timers/promises';
import { ContraflowError, messageOf } from '../base/errors.js';
import { type BytesWriter, defineSink, type Receipt } from '../connector/define.js';
import { describeStatus, excerpt, retryDelay } from '../http/answers.js';
import { NoAnswer } from '../http/connection.js';
import { httpUrl, requestHeaders } from '../http/settings.js';
import type { OutputRecord } from '../storage/output-records.js';
import { sinkKeys } from '../workflow/schema/nodes.js';
import { flag, integer, mapping, oneOf, positiveDuration, type Schema } from '../workflow/schema/values.js';
import { type Answer, type Content, faultsContent, HttpClient, type HttpSinkSpec } from './http-client.js';

const timeout = positiveDuration('30s', '1h');

const settings: Schema<HttpSinkSpec> = mapping(
  {
    ...sinkKeys('http'),
    url: httpUrl,
    method: oneOf(['post', 'put', 'patch'])
      .transform((method) => method.toUpperCase() as HttpSinkSpec['method'])
      .prefault('post'),
    headers: requestHeaders('sink', ['content-length', 'transfer-encoding', 'contraflow-ids']).prefault({}),
    body: oneOf(['array', 'ndjson', 'record']).default('array'),
    batchSize: integer(1, 10_000).prefault('100'),
    envelope: flag.default(false),
    timeout: timeout.prefault('30s'),
  },
  (given, refuse) => {
    if (String(given.body).toLowerCase() === 'record' && Number(given.batchSize) > 1) {
      refuse('has no effect with "body: record"', 'Remove it, or set body to array or ndjson.', ['batchSize']);
    }
  },
);

export const httpSink = defineSink({
  description: 'Sends records to a URL as JSON, in batches.',
  settings,
  docs: {
    url: 'Where records are sent.',
    method: 'Of each request.',
    headers: 'Sent with each request.',
    body: 'How a request holds its records.',
    batchSize: 'The most records in a request.',
    envelope: 'Wraps each record, with its id.',
    timeout: 'How long a request may take.',
  },
  open: (spec) => new HttpSink(spec),
});

/** A batch that times out, or is too large for the moment, this many times is halved. */
const TRIES_AT_ONE_SIZE = 2;

const succeeded = ({ status }: Answer): boolean => status >= 200 && status < 300;

class HttpSink implements BytesWriter {
  private readonly closing = new AbortController();
  private client: HttpClient | undefined;
  /** Below `batchSize` while the link or the server is too slow for that many. */
  private batchSize: number;

  constructor(private readonly spec: HttpSinkSpec) {
    this.batchSize = spec.batchSize;
  }

  async start(): Promise<undefined> {
    this.client = await HttpClient.create(this.spec, this.closing.signal);
    return undefined;
  }

  async writeBytes(records: OutputRecord[], receipt: Receipt): Promise<undefined> {
    const { client, spec } = this;
    if (!client) throw new ContraflowError('SINK_FAILED', 'The sink is not open.');
    const halves: OutputRecord[][] = [];
    for (let settled = 0; settled < records.length && !receipt.halted; ) {
      const batch = halves.pop() ?? nextBatch(records, settled, this.batchSize, spec);
      const answer = await this.finalAnswer(client, batch, receipt);
      if (!answer || (!succeeded(answer) && batch.length > 1)) {
        const middle = batch.length >> 1;
        halves.push(batch.slice(middle), batch.slice(0, middle));
        if (!answer) this.batchSize = middle;
        continue;
      }
      if (!succeeded(answer)) {
        receipt.reject(batch[0], describeStatus(client.name, answer.status), excerpt(answer.text, spec));
      }
      settled += batch.length;
      await receipt.settled(settled);
    }
    return undefined;
  }

  async close(): Promise<void> {
    this.closing.abort();
    this.client?.close();
  }

  /** Tries until the server takes the batch or faults its content. Gives nothing if a smaller one may do better. */
  private async finalAnswer(client: HttpClient, batch: OutputRecord[], receipt: Receipt): Promise<Answer | undefined> {
    const { signal } = this.closing;
    const content = contentOf(batch, this.spec);
    for (let failures = 1, ofSize = 0; !signal.aborted; failures++) {
      if (ofSize === TRIES_AT_ONE_SIZE && batch.length > 1) return undefined;
      let answer: Answer | undefined;
      try {
        const sentAt = performance.now();
        answer = await client.send(content);
        if (succeeded(answer) && batch.length >= this.batchSize && performance.now() - sentAt < this.spec.timeout / 4) {
          this.batchSize = Math.min(this.spec.batchSize, 2 * this.batchSize);
        }
        if (succeeded(answer) || faultsContent(answer)) return answer;
        if (answer.status === 413) ofSize++;
        receipt.waiting(describeStatus(client.name, answer.status));
      } catch (error) {
        if (error instanceof NoAnswer) ofSize++;
        if (!signal.aborted) receipt.waiting(`The request to ${client.name} failed: ${messageOf(error)}`);
      }
      await sleep(retryDelay(failures, answer?.headers), undefined, { signal }).catch(() => {});
    }
    throw new ContraflowError('SINK_FAILED', 'The sink was closed.');
  }
}

/** Half of the 8 KiB of headers that common servers allow. */
const MAX_IDS_BYTES = 4096;

const headerId = ({ id }: OutputRecord): string => id.replace(/[^!-~]+|[,%]/g, encodeURIComponent);

/** The records from `from` on that go in one request: at least one. */
function nextBatch(records: OutputRecord[], from: number, most: number, spec: HttpSinkSpec): OutputRecord[] {
  const batch = records.slice(from, from + (spec.body === 'record' ? 1 : most));
  if (spec.envelope) return batch;
  let bytes = 0;
  return batch.filter((record, index) => {
    bytes += headerId(record).length + 1;
    return index === 0 || bytes <= MAX_IDS_BYTES;
  });
}

function contentOf(batch: OutputRecord[], { body, envelope }: HttpSinkSpec): Content {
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
