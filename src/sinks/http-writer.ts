/**
 * Delivers records in HTTP requests, one at a time, so that they arrive in order. It retries by itself, because starting
 * a write again would forget how far the search for a refused record had got, and under a rate limit might never find it.
 */

import { setTimeout as sleep } from 'node:timers/promises';
import { ContraflowError, messageOf } from '../base/errors.js';
import type { BytesWriter, Receipt } from '../connector/define.js';
import { describeStatus, excerpt, retryDelay } from '../http/answers.js';
import { NoAnswer } from '../http/connection.js';
import type { OutputRecord } from '../storage/output-records.js';
import { type Answer, type Content, faultsContent, HttpClient, type HttpSinkSpec } from './http-client.js';

export interface Item {
  record: OutputRecord;
  text: string;
}

/** What differs between the kinds of server. */
export interface Protocol {
  /** A record's part of a body. A throw refuses the record. */
  textOf(record: OutputRecord): string;
  /** The first of these records that fit in one request: at least one. Left out: all. */
  limit?(records: OutputRecord[]): OutputRecord[];
  contentOf(items: Item[]): Content;
  /** Called on an answer that keeps the records waiting. It gives the cause, or nothing if it has removed that. */
  mend?(answer: Answer, server: string): Promise<string | undefined>;
}

/** A batch that times out, or is too large for the moment, this many times is halved. */
const TRIES_AT_ONE_SIZE = 2;

export const succeeded = ({ status }: Answer): boolean => status >= 200 && status < 300;

export class HttpWriter implements BytesWriter {
  private readonly closing = new AbortController();
  private client: HttpClient | undefined;
  /** Below `batchSize` while the link or the server is too slow for that many. */
  private batchSize: number;

  constructor(
    private readonly spec: HttpSinkSpec,
    private readonly protocol: Protocol,
  ) {
    this.batchSize = spec.batchSize;
  }

  async start(): Promise<undefined> {
    this.client = await HttpClient.create(this.spec, this.closing.signal);
    return undefined;
  }

  async writeBytes(records: OutputRecord[], receipt: Receipt): Promise<undefined> {
    const { client, spec } = this;
    if (!client) throw new ContraflowError('SINK_FAILED', 'The sink is not open.');
    const halves: Item[][] = [];
    for (let settled = 0; settled < records.length && !receipt.halted; ) {
      const batch = halves.pop() ?? this.nextBatch(records.slice(settled, settled + this.batchSize), receipt);
      if (batch.length === 0) {
        await receipt.settled(++settled);
        continue;
      }
      const answer = await this.finalAnswer(client, batch, receipt);
      if (!answer || (!succeeded(answer) && batch.length > 1)) {
        const middle = batch.length >> 1;
        halves.push(batch.slice(middle), batch.slice(0, middle));
        if (!answer) this.batchSize = middle;
        continue;
      }
      if (!succeeded(answer)) {
        receipt.reject(batch[0].record, describeStatus(client.name, answer.status), excerpt(answer.text, spec));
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

  /** It ends before a record that cannot be sent. If that is the first, it is refused and the batch is empty. */
  private nextBatch(records: OutputRecord[], receipt: Receipt): Item[] {
    const batch: Item[] = [];
    try {
      for (const record of this.protocol.limit?.(records) ?? records) {
        batch.push({ record, text: this.protocol.textOf(record) });
      }
    } catch (error) {
      if (batch.length === 0) receipt.reject(records[0], messageOf(error));
    }
    return batch;
  }

  /** Tries until the server takes the batch or faults its content. Gives nothing if a smaller one may do better. */
  private async finalAnswer(client: HttpClient, batch: Item[], receipt: Receipt): Promise<Answer | undefined> {
    const { signal } = this.closing;
    const content = this.protocol.contentOf(batch);
    const traceparent = batch.find(({ record }) => record.traceparent)?.record.traceparent;
    if (traceparent) content.headers.traceparent = traceparent;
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
        const { mend } = this.protocol;
        const problem = mend ? await mend(answer, client.name) : describeStatus(client.name, answer.status);
        if (problem) receipt.waiting(problem);
      } catch (error) {
        if (error instanceof NoAnswer) ofSize++;
        if (!signal.aborted) receipt.waiting(`The request to ${client.name} failed: ${messageOf(error)}`);
      }
      await sleep(retryDelay(failures, answer?.headers), undefined, { signal }).catch(() => {});
    }
    throw new ContraflowError('SINK_FAILED', 'The sink was closed.');
  }
}
