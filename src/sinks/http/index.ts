/**
 * Sends one request at a time, so records arrive in order. It retries by itself, because starting a write again would
 * forget how far the search for a refused record had got, and under a rate limit might never find it.
 */
import { setTimeout as sleep } from 'node:timers/promises';
import { ContraflowError, messageOf } from '../../errors.js';
import type { Receipt, Sink } from '../../runtime/connectors.js';
import type { OutputRecord } from '../../storage/output-records.js';
import type { HttpSinkSpec } from '../../workflow/spec.js';
import { describeStatus, excerpt, faultsContent } from './answers.js';
import { type Answer, HttpClient } from './client.js';
import { contentOf, nextBatch } from './content.js';
import { retryDelay } from './retry.js';

const succeeded = ({ status }: Answer): boolean => status >= 200 && status < 300;

export class HttpSink implements Sink {
  private readonly closing = new AbortController();
  private client: HttpClient | undefined;

  constructor(private readonly spec: HttpSinkSpec) {}

  async open(): Promise<undefined> {
    this.client = await HttpClient.create(this.spec);
    return undefined;
  }

  async write(records: OutputRecord[], receipt: Receipt): Promise<undefined> {
    const { client, spec } = this;
    if (!client) throw new ContraflowError('SINK_FAILED', 'The sink is not open.');
    const halves: OutputRecord[][] = [];
    for (let settled = 0; settled < records.length; ) {
      const batch = halves.pop() ?? nextBatch(records, settled, spec);
      const answer = await this.finalAnswer(client, batch, receipt);
      if (!succeeded(answer)) {
        if (batch.length > 1) {
          const middle = batch.length >> 1;
          halves.push(batch.slice(middle), batch.slice(0, middle));
          continue;
        }
        receipt.reject(batch[0], describeStatus(client.origin, answer.status), excerpt(answer.text, spec));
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

  /** Tries until the server takes the batch or faults its content. */
  private async finalAnswer(client: HttpClient, batch: OutputRecord[], receipt: Receipt): Promise<Answer> {
    const { signal } = this.closing;
    const content = contentOf(batch, this.spec);
    for (let failures = 1; !signal.aborted; failures++) {
      let answer: Answer | undefined;
      try {
        answer = await client.send(content, signal);
        if (succeeded(answer) || faultsContent(answer.status)) return answer;
        receipt.waiting(describeStatus(client.origin, answer.status));
      } catch (error) {
        if (!signal.aborted) receipt.waiting(`The request to ${client.origin} failed: ${messageOf(error)}`);
      }
      await sleep(retryDelay(failures, answer?.headers), undefined, { signal }).catch(() => {});
    }
    throw new ContraflowError('SINK_FAILED', 'The sink was closed.');
  }
}
