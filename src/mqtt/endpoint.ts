/** Turns a broker's URL and settings into a way to reach it. Messages use `label`, which holds no credentials. */
import { readFileSync } from 'node:fs';
import { connect, isIP } from 'node:net';
import { unescape as percentDecode } from 'node:querystring';
import type { Duplex } from 'node:stream';
import type { ConnectionOptions } from 'node:tls';
import { ContraflowError, type ErrorCode, messageOf } from '../base/errors.js';
import type { MqttConnectionSpec } from '../workflow/spec.js';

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
  const tls = scheme.secure && (await tlsOptions(spec.tls ?? {}, host, code));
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

async function tlsOptions(
  tls: NonNullable<EndpointSpec['tls']>,
  host: string,
  code: ErrorCode,
): Promise<ConnectionOptions> {
  const { createSecureContext } = await import('node:tls');
  const pem = (setting: 'ca' | 'cert' | 'key'): string | undefined => {
    const file = tls[setting];
    if (file === undefined) return undefined;
    const text = readFileSync(file, 'utf8');
    if (!text.includes('-----BEGIN ')) throw new Error(`tls.${setting}, ${file}, is not a PEM file`);
    return text;
  };
  try {
    return {
      secureContext: createSecureContext({ ca: pem('ca'), cert: pem('cert'), key: pem('key') }),
      servername: tls.servername ?? (isIP(host) ? undefined : host),
      rejectUnauthorized: tls.rejectUnauthorized ?? true,
    };
  } catch (cause) {
    throw new ContraflowError(code, `Cannot load the files under \`tls\`: ${messageOf(cause)}`, { cause });
  }
}
