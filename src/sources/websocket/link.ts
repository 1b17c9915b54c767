/** One connection to a WebSocket server, from the handshake to its end. */

import { isUtf8 } from 'node:buffer';
import type { IncomingMessage } from 'node:http';
import type { Socket } from 'node:net';
import { unescape as percentDecode } from 'node:querystring';
import type { ConnectionOptions } from 'node:tls';
import { type ClientOptions, WebSocket } from 'ws';
import { MAX_BODY_BYTES, tooLarge } from '../../base/limits.js';
import { hider, redact } from '../../base/redaction.js';
import type { Inlet } from '../../connector/define.js';
import { describeFailure, describeRefusal, excerpt, retryAfter } from '../../http/answers.js';
import { onProxyRefusal, USER_AGENT } from '../../http/connection.js';
import type { Route } from '../../http/proxy.js';
import type { RawMessage } from '../../storage/entries.js';
import { isRecord } from '../../workflow/field-reader.js';
import type { WebSocketSpec } from './settings.js';

interface LinkOptions {
  spec: WebSocketSpec;
  route: Route;
  tls: ConnectionOptions | undefined;
  inlet: Inlet;
  /** The last connection was refused, so this one is not up until it brings data or lasts. */
  doubted: boolean;
  onUp(): void;
}

interface Ending {
  cause: string;
  openMs: number;
  /** What `Retry-After` asks for. */
  waitMs: number;
  /** The server accepted it, and ended it at once with no data. */
  refused: boolean;
}

/** The socket is left unread once so much waits for the journal. Each message counts a little more than its size. */
const MOST_UNSTORED_BYTES = 2 ** 20;
const ENTRY_BYTES = 64;
const SHORTEST_PROBE_MS = 250;
const PROBATION_MS = 3000;
const GOODBYE_MS = 1000;
const EXCERPT_BYTES = 4096;
/** The code that stands for no closing frame at all. */
const ABNORMAL = 1006;
const ERROR_KEYS = ['error', 'message', 'code', 'status', 'type', 'success'];

export class Link {
  readonly ended: Promise<Ending>;
  /** A ping has had no answer for a while. */
  unanswered = false;
  private readonly socket: WebSocket;
  private readonly hideKeys: (text: string) => string;
  private readonly timers: NodeJS.Timeout[] = [];
  private openedAt: number | undefined;
  private up = false;
  private failed = false;
  private cause: string | undefined;
  private waitMs = 0;
  private messages = 0;
  /** The start of the first message, which may be all that a server says of a refusal. */
  private firstWords = '';
  private unstoredBytes = 0;
  private storing: Promise<void> | undefined;
  private journalFailure: unknown;

  constructor(private readonly options: LinkOptions) {
    const { spec, route } = options;
    this.hideKeys = hider(keysIn(spec.subscribe));
    this.socket = this.dial();
    const deadline = setTimeout(() => this.fail(`no answer within ${spec.timeout} ms`), spec.timeout);
    this.timers.push(deadline);
    this.socket.on('unexpected-response', (_request, answer) => this.onRefusal(answer));
    this.socket.on('upgrade', ({ socket }) => {
      clearTimeout(deadline);
      this.socket.once('open', () => this.onOpen(socket));
    });
    this.socket.on('message', (data) => this.onMessage(data as Buffer));
    this.socket.on('error', (error: NodeJS.ErrnoException) => {
      if (error.code === 'WS_ERR_UNSUPPORTED_MESSAGE_LENGTH')
        this.append({ payload: '', fault: tooLarge('The message') });
      this.fail(describeFailure(error));
    });
    this.ended = new Promise((resolve) => {
      this.socket.on('close', (code, reason) => {
        for (const timer of this.timers) clearTimeout(timer);
        this.unanswered = false;
        const why = [
          code === ABNORMAL ? '' : ` with the code ${code}`,
          reason.length > 0 ? ` (${this.quote(reason)})` : '',
        ];
        const said = this.messages === 1 && this.firstWords ? `; it said: ${this.firstWords}` : '';
        const openMs = performance.now() - (this.openedAt ?? performance.now());
        resolve({
          cause: this.cause ?? `${route.name} closed the connection${why.join('')}${said}`,
          openMs,
          waitMs: this.waitMs,
          refused: this.openedAt !== undefined && !this.failed && this.messages <= 1 && openMs < PROBATION_MS,
        });
      });
    });
  }

  /** Resolves once all that it took is on disk, and the journal has room. */
  async stored(): Promise<void> {
    await this.storing;
    if (this.journalFailure) throw this.journalFailure;
  }

  /** What arrives before the server's goodbye is still taken, since it would not come again. */
  close(): void {
    if (this.socket.readyState === WebSocket.CLOSED) return;
    this.socket.close(1001);
    this.timers.push(setTimeout(() => this.socket.terminate(), GOODBYE_MS));
  }

  private dial(): WebSocket {
    const { spec, route, tls } = this.options;
    const url = new URL(spec.url);
    // The library would send them still percent-encoded.
    const auth = url.username || url.password ? percentDecode(`${url.username}:${url.password}`) : undefined;
    Object.assign(url, { username: '', password: '', hash: '' });
    return new WebSocket(url, spec.protocol, {
      ...tls,
      auth,
      agent: route.agent,
      // Else a proxy's library guesses it from the call stack.
      secureEndpoint: url.protocol === 'wss:',
      headers: { ...USER_AGENT, ...spec.headers },
      maxPayload: MAX_BODY_BYTES,
      finishRequest: (request) => {
        onProxyRefusal(request, ({ message }) => this.fail(message));
        request.end();
      },
    } as ClientOptions);
  }

  private onRefusal(answer: IncomingMessage): void {
    const describe = (body: Buffer): string =>
      describeRefusal(this.options.route.name, answer.statusCode ?? 0, this.quote(body));
    let body = Buffer.alloc(0);
    this.waitMs = retryAfter(answer.headers);
    this.cause ??= describe(body);
    answer.on('data', (chunk: Buffer) => {
      body = Buffer.concat([body, chunk]);
      this.cause = describe(body);
      if (body.length >= EXCERPT_BYTES) this.socket.terminate();
    });
    answer.on('close', () => this.socket.terminate());
  }

  private onOpen(wire: Socket): void {
    const { spec, doubted } = this.options;
    this.openedAt = performance.now();
    for (const message of spec.subscribe ?? []) {
      this.socket.send(typeof message === 'string' ? message : JSON.stringify(message));
    }
    if (doubted) this.timers.push(setTimeout(() => this.comeUp(), PROBATION_MS));
    else this.comeUp();
    this.watch(wire);
  }

  private comeUp(): void {
    if (this.up || this.socket.readyState !== WebSocket.OPEN) return;
    this.up = true;
    this.options.onUp();
  }

  /** Pings a quiet server. A dead link must be known before the source goes idle, or it would pass for silence. */
  private watch(wire: Socket): void {
    const { keepalive, idleTimeout } = this.options.spec;
    const probeMs = Math.min(keepalive, Math.max(SHORTEST_PROBE_MS, idleTimeout / 4));
    let bytesRead = -1;
    let probes = 0;
    const probe = (): void => {
      // By bytes, since an answer may be stuck behind a large message. An unread socket shows nothing.
      const isAlive = wire.bytesRead !== bytesRead || this.socket.isPaused;
      bytesRead = wire.bytesRead;
      probes = isAlive ? 0 : probes + 1;
      this.unanswered = probes > 1;
      if ((probes - 1) * probeMs >= keepalive) this.fail(`no answer to a ping within ${keepalive} ms`);
      // The server's own pings lie unread meanwhile, and a pong may come unasked.
      else if (this.socket.isPaused) this.socket.pong();
      else if (!isAlive) this.socket.ping();
    };
    this.timers.push(setInterval(probe, probeMs));
  }

  private onMessage(data: Buffer): void {
    let payload: RawMessage['payload'] = data;
    // The answers to a subscription may quote its key, which must not reach the journal.
    if (this.messages < (this.options.spec.subscribe?.length ?? 1) && data.length <= EXCERPT_BYTES && isUtf8(data)) {
      payload = this.hideKeys(data.toString());
      this.firstWords ||= this.quote(data);
      if (isErrorReport(payload)) {
        this.cause = `${this.options.route.name} refused the subscription: ${this.quote(data)}`;
        this.close();
        return;
      }
    }
    this.messages++;
    this.comeUp();
    this.append({ payload });
  }

  private append(message: RawMessage): void {
    this.options.inlet.append(message);
    this.unstoredBytes += message.payload.length + ENTRY_BYTES;
    this.storing ??= this.store();
    if (this.unstoredBytes < MOST_UNSTORED_BYTES || this.socket.isPaused) return;
    // There are no acknowledgements to hold back, so TCP must slow the server. `store` hears of a failure.
    this.socket.pause();
    this.options.inlet.stored().catch(() => {});
  }

  private async store(): Promise<void> {
    try {
      while (this.unstoredBytes > 0) {
        const bytes = this.unstoredBytes;
        await this.options.inlet.stored(this.socket.isPaused ? 0 : Infinity);
        this.unstoredBytes -= bytes;
        if (this.unstoredBytes < MOST_UNSTORED_BYTES) this.socket.resume();
      }
      this.storing = undefined;
    } catch (error) {
      this.journalFailure = error;
      this.fail('its messages cannot be stored');
    }
  }

  private fail(why: string): void {
    this.failed = true;
    this.cause ??= `The connection to ${this.options.route.name} failed: ${why}`;
    this.socket.terminate();
  }

  private quote(bytes: Buffer): string {
    return excerpt(this.hideKeys(bytes.toString('utf8', 0, EXCERPT_BYTES)), this.options.spec);
  }
}

/** Of a secret text, which may be a whole message, a server may also quote just the word that is the key. */
function keysIn(value: unknown): string[] {
  if (typeof value === 'object' && value !== null) return Object.values(value).flatMap(keysIn);
  if (typeof value !== 'string' || redact(value) === value) return [];
  const words = value.split(/[^\w.~+/-]+/);
  return [value, ...words.filter((word) => redact(word) !== word || /^(?=.*\d).{12}/.test(word))];
}

/** Such as `{"error":"Api Key Is Not Valid"}`. A record that only has a field of that name is none. */
function isErrorReport(text: string): boolean {
  try {
    const value: unknown = JSON.parse(text);
    return isRecord(value) && Boolean(value.error) && Object.keys(value).every((key) => ERROR_KEYS.includes(key));
  } catch {
    return false;
  }
}
