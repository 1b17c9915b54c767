/** One connection to an MQTT broker, from its URL to the goodbye. Whoever wants another dials again. */
import { createHash } from 'node:crypto';
import { connect } from 'node:net';
import { unescape as percentDecode } from 'node:querystring';
import type { Duplex } from 'node:stream';
import type { ConnectionOptions } from 'node:tls';
import type { IClientOptions, IConnackPacket, MqttClient } from 'mqtt';
import { ContraflowError, type ErrorCode, messageOf } from '../base/errors.js';
import type { ConnectorContext } from '../connector/define.js';
import { tlsOptions } from '../http/tls.js';
import type { MqttConnectionSpec } from './settings.js';
import type { Wire } from './wire.js';

export type ProtocolLevel = 4 | 5;

export interface Connection<W extends Wire = Wire> {
  client: MqttClient;
  wire: W;
  level: ProtocolLevel;
  connack: IConnackPacket;
  /** Resolves, with the cause, when the connection is gone. */
  closed: Promise<string>;
  /** Says goodbye after all that was written, and waits briefly for the broker to hang up. */
  end(): Promise<void>;
}

export interface DialOptions<W extends Wire> extends Pick<MqttConnectionSpec, 'version' | 'keepalive'> {
  clientId: string;
  clean: boolean;
  /** Sent on MQTT 5 only. */
  properties?: IClientOptions['properties'];
  wrap(socket: Duplex, level: ProtocolLevel): W;
  /** Gives up connecting. It has no effect on a connection already made. */
  signal?: AbortSignal;
}

const CONNECT_TIMEOUT_MS = 10_000;
const GOODBYE_MS = 2000;
/** "Unsupported protocol version", in 3.1.1 and in 5. */
const VERSION_REFUSED = [1, 132];

/** Twenty-three letters and digits: the most that every broker must accept. */
export function stableClientId({ instanceId, workflow, name }: ConnectorContext): string {
  const digest = createHash('sha256').update(JSON.stringify([instanceId, workflow, name]));
  return `contraflow${digest.digest('hex').slice(0, 13)}`;
}

/** Rejects with UNREACHABLE, naming the broker and the cause. */
export async function dial<W extends Wire>(endpoint: Endpoint, options: DialOptions<W>): Promise<Connection<W>> {
  const result = await (options.version
    ? attempt(endpoint, options, options.version === '5' ? 5 : 4)
    : negotiate(endpoint, options));
  if (!('problem' in result)) return result;
  throw new ContraflowError('UNREACHABLE', `Cannot connect to the broker at ${endpoint.label}: ${result.problem}`);
}

interface Failure {
  problem: string;
  /** Why the version may be the cause. Some older brokers hang up on one that they do not know, rather than say so. */
  doubt?: 'refused' | 'hung up';
}

async function negotiate<W extends Wire>(
  endpoint: Endpoint,
  options: DialOptions<W>,
  seenUp = false,
): Promise<Connection<W> | Failure> {
  const newer = await attempt(endpoint, options, 5);
  if (!('problem' in newer) || !newer.doubt) return newer;
  const older = await attempt(endpoint, options, 4);
  if ('problem' in older || newer.doubt === 'refused' || seenUp) return older;
  // A broker that is only just starting hangs up too, and 3.1.1 has no record ids, session expiry or Receive Maximum.
  await older.end();
  return negotiate(endpoint, options, true);
}

async function attempt<W extends Wire>(
  endpoint: Endpoint,
  options: DialOptions<W>,
  level: ProtocolLevel,
): Promise<Connection<W> | Failure> {
  const { default: mqtt } = await import('mqtt');
  if (options.signal?.aborted) return { problem: 'stopped' };
  let reached = false;
  const socket = endpoint.open(() => {
    reached = true;
  });
  const wire = options.wrap(socket, level);
  const client = new mqtt.MqttClient(() => wire as Duplex as MqttClient['stream'], {
    protocolVersion: level,
    clientId: options.clientId,
    clean: options.clean,
    username: endpoint.username,
    password: endpoint.password,
    keepalive: Math.min(Math.ceil(options.keepalive / 1000), 0xffff),
    properties: level === 5 ? options.properties : undefined,
    connectTimeout: CONNECT_TIMEOUT_MS,
    reconnectPeriod: 0,
    resubscribe: false,
    // The cache is 65,536 buffers that are never freed.
    writeCache: false,
  });
  let reasonCode: number | undefined;
  client.on('error', (error) => {
    if ('code' in error && typeof error.code === 'number') reasonCode ??= error.code;
    wire.fail(error);
  });
  client.on('disconnect', (packet) => {
    const reason = (mqtt.ReasonCodes as Record<number, string>)[packet.reasonCode ?? 0];
    wire.fail(new Error(`the broker disconnected: ${reason || 'no reason given'}`));
  });
  const closed = new Promise<string>((resolve) => {
    client.once('close', () => resolve(wire.problem ? describe(wire.problem) : 'the broker closed the connection'));
  });
  const abort = (): void => wire.fail(new Error('stopped'));
  options.signal?.addEventListener('abort', abort);
  const connack = await Promise.race([new Promise<IConnackPacket>((made) => client.once('connect', made)), closed]);
  options.signal?.removeEventListener('abort', abort);
  if (typeof connack === 'string') {
    if (reasonCode === undefined) return { problem: connack, doubt: reached ? 'hung up' : undefined };
    return { problem: connack, doubt: VERSION_REFUSED.includes(reasonCode) ? 'refused' : undefined };
  }
  const end = async (): Promise<void> => {
    const deadline = setTimeout(abort, GOODBYE_MS);
    // Not `client.end`, which waits without limit for messages in flight.
    if (wire.writable) wire.end(Buffer.from([0xe0, 0]));
    await closed;
    clearTimeout(deadline);
  };
  return { client, wire, level, connack, closed, end };
}

/** A host with several addresses fails with one error for each, and no message of its own. */
function describe(error: Error): string {
  return messageOf(error instanceof AggregateError ? error.errors[0] : error).trim();
}

/** A way to reach a broker. Messages use `label`, which holds no credentials. */
export interface Endpoint {
  label: string;
  username?: string;
  password?: string;
  /** Calls `reached` once the transport is up, before any MQTT is exchanged. */
  open(reached: () => void): Duplex;
}

type EndpointSpec = Pick<MqttConnectionSpec, 'url' | 'username' | 'password' | 'tls'>;

const SCHEMES: Record<string, { port: number; secure?: true; webSocket?: true }> = {
  'mqtt:': { port: 1883 },
  'tcp:': { port: 1883 },
  'mqtts:': { port: 8883, secure: true },
  'ssl:': { port: 8883, secure: true },
  'tls:': { port: 8883, secure: true },
  'ws:': { port: 80, webSocket: true },
  'wss:': { port: 443, secure: true, webSocket: true },
};

/** Throws, with `code`, for faults that no retry can mend. */
export async function resolveEndpoint(spec: EndpointSpec, code: ErrorCode): Promise<Endpoint> {
  const url = URL.canParse(spec.url ?? '') ? new URL(spec.url ?? '') : undefined;
  const scheme = url && SCHEMES[url.protocol];
  if (!url?.hostname || !scheme) {
    throw new ContraflowError(code, {
      message: "The broker's URL is not valid.",
      hint: 'Write mqtt://HOST:PORT, or use mqtts, ws or wss. Percent-encode any / ? or # in a password.',
    });
  }
  const port = Number(url.port || scheme.port);
  const label = `${url.protocol}//${url.hostname}:${port}`;
  if (spec.tls && !scheme.secure) {
    throw new ContraflowError(code, {
      message: `\`tls\` is set, but ${label} is not encrypted.`,
      hint: 'Use mqtts:// or wss://.',
    });
  }
  const host = url.hostname.replace(/^\[|\]$/g, '');
  const tls = scheme.secure && (await tlsOptions(spec.tls ?? {}, url, code));
  const password = spec.password ?? (percentDecode(url.password) || undefined);
  // MQTT 3.1.1 allows no password without a user name.
  const username = spec.username ?? (percentDecode(url.username) || (password === undefined ? undefined : ''));
  const open = scheme.webSocket
    ? await overWebSocket(`${label}${url.pathname}${url.search}`, tls)
    : await overSocket(host, port, tls);
  return { label, username, password, open };
}

async function overSocket(host: string, port: number, tls?: ConnectionOptions): Promise<Endpoint['open']> {
  // A paused socket goes on reading up to its high-water mark, which would defeat pacing.
  const options = { host, port, highWaterMark: 1 };
  if (!tls) return (reached) => connect(options, reached).setNoDelay(true);
  const secure = await import('node:tls');
  return (reached) => secure.connect({ ...options, ...tls }, reached).setNoDelay(true);
}

async function overWebSocket(url: string, tls?: ConnectionOptions): Promise<Endpoint['open']> {
  const { WebSocket, createWebSocketStream } = await import('ws');
  return (reached) => {
    const options = { ...tls, perMessageDeflate: false } as import('ws').ClientOptions;
    return createWebSocketStream(new WebSocket(url, 'mqtt', options).once('open', reached));
  };
}
