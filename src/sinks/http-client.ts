/** The HTTP sink's requests, and which answers fault the records that were sent. */
import type { IncomingHttpHeaders } from 'node:http';
import { HttpConnection } from '../http/connection.js';
import type { CommonSinkSpec } from '../workflow/spec.js';

export interface HttpSinkSpec extends CommonSinkSpec {
  url: string;
  method: 'POST' | 'PUT' | 'PATCH';
  headers: Record<string, string>;
  /** `record` sends one record a request. */
  body: 'array' | 'ndjson' | 'record';
  /** The most records in one request. */
  batchSize: number;
  /** Sends each record as `{ id, record }`, in place of listing the ids in a header. */
  envelope: boolean;
  timeout: number;
}

export interface Content {
  headers: Record<string, string>;
  body: Buffer;
}

export interface Answer {
  status: number;
  headers: IncomingHttpHeaders;
  /** The start of the body. */
  text: string;
}

export class HttpClient {
  private constructor(
    private readonly spec: HttpSinkSpec,
    private readonly connection: HttpConnection,
  ) {}

  /** `signal` ends its requests. */
  static async create(spec: HttpSinkSpec, signal: AbortSignal): Promise<HttpClient> {
    const options = { timeout: spec.timeout, signal, code: 'SINK_FAILED' } as const;
    return new HttpClient(spec, await HttpConnection.create(new URL(spec.url), options));
  }

  /** For messages. */
  get name(): string {
    return this.connection.name;
  }

  /** Rejects if no answer comes. The status is the answer, even if the body is cut short. */
  async send(content: Content): Promise<Answer> {
    const { url, method, headers: given } = this.spec;
    const request = { url: new URL(url), method, headers: { ...content.headers, ...given }, body: content.body };
    const { status, headers, body } = await this.connection.send(request);
    return { status, headers, text: body.toString() };
  }

  close(): void {
    this.connection.close();
  }
}

/** Whether the answer faults what was sent, rather than the server or the sink's settings. */
export function faultsContent({ status, headers }: Answer): boolean {
  // With this header the server says that the condition will pass.
  if (status === 409 || status === 413) return headers['retry-after'] === undefined;
  // The records' ids make the headers long.
  return status === 400 || status === 422 || status === 431;
}
