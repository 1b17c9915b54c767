/** Fetches one address again and again, and tells whether its content has changed. */
import { createHash } from 'node:crypto';
import { promisify } from 'node:util';
import { brotliDecompress, gunzip, inflate } from 'node:zlib';
import { type ErrorCode, messageOf } from '../base/errors.js';
import { MAX_BODY_BYTES } from '../base/limits.js';
import { redact } from '../base/redaction.js';
import { describeRefusal, excerpt, httpDate, retryAfter } from './answers.js';
import { type ConnectionSettings, type HttpAnswer, HttpConnection, pastLimit } from './connection.js';
import type { ReadSpec } from './settings.js';

/** What identifies one content. It is plain JSON with no secret, so it can be stored. */
export interface Validators {
  etag?: string;
  modified?: string;
  /** Of the body, for a server that gives neither of the others or ignores them. */
  digest: string;
}

export type Fetched = {
  /** Pass them to the next `get`, once the body has been put to use. */
  validators: Validators;
  /** What `Retry-After` asks for, or 0. */
  waitMs: number;
} & ({ unchanged: true } | { unchanged: false; body: Buffer; contentType: string | undefined });

/** Its message names the server and the cause, and holds no secret. */
export class GetFailed extends Error {
  constructor(
    message: string,
    /** Left out: no usable answer came. */
    readonly status?: number,
    /** What `Retry-After` asks for, or 0. */
    readonly waitMs = 0,
  ) {
    super(redact(message));
  }
}

const REDIRECTS = [301, 302, 303, 307, 308];
const MOST_REDIRECTS = 5;
const EXCERPT_BYTES = 4096;

export class ConditionalGet {
  private constructor(
    private readonly spec: ReadSpec,
    private readonly settings: ConnectionSettings,
    private readonly connection: HttpConnection,
  ) {}

  /** It connects to nothing. It throws, with `code`, if the TLS files or the proxy cannot be used. */
  static async create(spec: ReadSpec, signal: AbortSignal, code: ErrorCode): Promise<ConditionalGet> {
    const settings = { timeout: spec.timeout, tls: spec.tls, signal, code };
    return new ConditionalGet(spec, settings, await HttpConnection.create(new URL(spec.url), settings));
  }

  /** For messages. */
  get name(): string {
    return this.connection.name;
  }

  /** Gives the unpacked body, unless it is the one that `known` came with. Throws a `GetFailed`. */
  async get(known?: Validators): Promise<Fetched> {
    try {
      return await this.fetch(known);
    } catch (error) {
      if (error instanceof GetFailed) throw error;
      throw new GetFailed(`The request to ${this.name} failed: ${messageOf(error)}`);
    }
  }

  close(): void {
    this.connection.close();
  }

  private async fetch(known: Validators | undefined): Promise<Fetched> {
    const { answer, server } = await this.follow({
      'accept-encoding': 'gzip, br',
      ...(known?.etag && { 'if-none-match': known.etag }),
      ...(known?.modified && { 'if-modified-since': known.modified }),
    });
    const { status, headers } = answer;
    const waitMs = retryAfter(headers);
    if (status === 304 && known) return { unchanged: true, validators: known, waitMs };
    if (status >= 300) {
      const body = await unpacked(answer).catch(() => Buffer.alloc(0));
      const said = excerpt(body.toString('utf8', 0, EXCERPT_BYTES), this.spec);
      throw new GetFailed(describeRefusal(server, status, said), status, waitMs);
    }
    const body = await unpacked(answer);
    const digest = createHash('sha256').update(body).digest('base64url');
    // A date tells only the second, so a second change within the answer's own would pass for none.
    const isFresh = httpDate(headers['last-modified'] ?? '') >= httpDate(headers.date ?? '');
    const validators = { etag: headers.etag, modified: isFresh ? undefined : headers['last-modified'], digest };
    if (digest === known?.digest) return { unchanged: true, validators, waitMs };
    return { unchanged: false, body, contentType: headers['content-type'], validators, waitMs };
  }

  /** The answer at the end of the redirects, and who gave it. */
  private async follow(common: Record<string, string>): Promise<{ answer: HttpAnswer; server: string }> {
    const home = new URL(this.spec.url);
    for (let url = home, redirects = 0; redirects <= MOST_REDIRECTS; redirects++) {
      const isHome = isSameParty(home, url);
      const connection = url.origin === home.origin ? this.connection : await this.connectTo(url);
      if (isHome) Object.assign(url, { username: home.username, password: home.password });
      const headers = isHome ? { ...common, ...this.spec.headers } : common;
      const answer = await connection.send({ url, method: 'GET', headers, limit: MAX_BODY_BYTES }).finally(() => {
        if (connection !== this.connection) connection.close();
      });
      const { location } = answer.headers;
      if (location === undefined || !REDIRECTS.includes(answer.status)) {
        const server = isHome ? this.name : `${url.origin}, to which ${this.name} redirects and which gets no key,`;
        return { answer, server };
      }
      url = redirectTarget(home, url, location);
    }
    throw new Error(`it redirects more than ${MOST_REDIRECTS} times`);
  }

  /** Of the TLS settings, another server gets only the authority. */
  private connectTo(url: URL): Promise<HttpConnection> {
    const ca = this.spec.tls?.ca;
    return HttpConnection.create(url, { ...this.settings, tls: ca === undefined ? undefined : { ca } });
  }
}

/** The same origin, or the same host after it has moved its clients from plain HTTP to HTTPS. */
function isSameParty(home: URL, url: URL): boolean {
  return url.origin === home.origin || (home.port === '' && url.origin === `https://${home.hostname}`);
}

function redirectTarget(home: URL, from: URL, location: string): URL {
  const url = URL.canParse(location, from.href) ? new URL(location, from) : undefined;
  if (!url || !/^https?:$/.test(url.protocol)) throw new Error('it redirects to something that is no HTTP address');
  if (from.protocol === 'https:' && url.protocol === 'http:') {
    throw new Error(`it redirects to ${url.origin}, which is not encrypted`);
  }
  // Servers often copy the query. Leaving a value out could give another feed, so the user must decide.
  const keys = [...home.searchParams.values()].filter((value) => redact(value) !== value);
  if (!isSameParty(home, url) && [...url.searchParams.values()].some((value) => keys.includes(value))) {
    throw new Error(`it redirects to ${url.origin} with a key from "url"; if you trust that server, put it in "url"`);
  }
  return url;
}

async function unpacked({ headers, body, cut }: HttpAnswer): Promise<Buffer> {
  if (cut !== undefined) throw new Error(cut);
  const encoding = headers['content-encoding']?.toLowerCase();
  // Gzip goes by its first bytes, since a file such as feed.pb.gz is served with no word of it.
  const isGzip = body[0] === 0x1f && body[1] === 0x8b;
  const unpack = isGzip ? gunzip : encoding === 'br' ? brotliDecompress : encoding === 'deflate' ? inflate : undefined;
  if (!unpack || body.length === 0) return body;
  try {
    return await promisify<Buffer, { maxOutputLength: number }, Buffer>(unpack)(body, {
      maxOutputLength: MAX_BODY_BYTES,
    });
  } catch (error) {
    if (error instanceof RangeError) throw new Error(pastLimit(MAX_BODY_BYTES));
    throw new Error(`the answer cannot be unpacked (${messageOf(error)})`);
  }
}
