/** One read of an `http` table: wait as long as the server asks, fetch, and find the rows of what is new. */

import { setTimeout as sleep } from 'node:timers/promises';
import type { TableContent, TableReader } from '../connector/define.js';
import { lineAt, textOfFile } from '../formats/data-file.js';
import { excerpt } from '../http/answers.js';
import { ConditionalGet, GetFailed, type Validators } from '../http/conditional-get.js';
import type { ReadSpec } from '../http/settings.js';
import { readDocument } from './document.js';
import type { DocumentSpec } from './settings.js';

type HttpTableSpec = ReadSpec & DocumentSpec & { every: number };

export async function openHttpReader(spec: HttpTableSpec, signal: AbortSignal): Promise<TableReader> {
  const server = await ConditionalGet.create(spec, signal, 'SOURCE_FAILED');
  let known: Validators | undefined;
  /** On the monotonic clock. */
  let notBefore = 0;

  async function rowsOf(body: Buffer, waitMs: number): Promise<TableContent> {
    const text = textOfFile(body);
    const refuse = (cause: string, offset?: number): never => {
      const where = offset === undefined ? '' : ` at line ${lineAt(text, offset)}`;
      // A server may quote the request, with its key.
      const [said, start] = [excerpt(cause, spec), excerpt(text.slice(0, 4096), spec).slice(0, 100)];
      const message = `The answer of ${server.name} is no table${where}: ${said}`;
      throw new GetFailed(start ? `${message} (it starts with: ${start})` : message, 200, waitMs);
    };
    return (await readDocument(text, spec, refuse)).rows;
  }

  async function read(): Promise<TableContent | undefined> {
    while (performance.now() < notBefore) await sleep(notBefore - performance.now(), undefined, { signal });
    const fetched = await server.get(known);
    notBefore = performance.now() + fetched.waitMs;
    known = fetched.validators;
    return fetched.unchanged ? undefined : rowsOf(fetched.body, fetched.waitMs);
  }

  /** A fault that may pass is tried again soon. After any other the table keeps its pace, since servers have quotas. */
  function paced(error: unknown): never {
    if (!(error instanceof GetFailed)) throw error;
    const { message, status = 500, waitMs } = error;
    throw status >= 500 || status === 408 ? error : new GetFailed(message, status, Math.max(waitMs, spec.every));
  }

  return { read: () => read().catch(paced), close: () => server.close() };
}
