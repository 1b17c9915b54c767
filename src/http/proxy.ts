/** The way to a server: direct, or through the proxy that the environment names. */
import { Agent } from 'node:http';
import { getProxyForUrl } from 'proxy-from-env';
import { ContraflowError, type ErrorCode } from '../base/errors.js';
import { noteSecrets } from '../base/redaction.js';

export interface Route {
  agent: Agent;
  /** For messages. It names only the address's origin, since the rest may be secret. */
  name: string;
}

export interface RouteOptions {
  /** With `signal`, it ends a connection on which the proxy has not answered. */
  timeout: number;
  signal: AbortSignal;
  /** Of the error for a setting that cannot work. */
  code: ErrorCode;
}

/** A WebSocket takes the proxy of the HTTP request that opens it. */
export async function routeTo(url: URL, { timeout, signal, code }: RouteOptions): Promise<Route> {
  const protocol = url.protocol.replace(/^ws/, 'http');
  const proxy = proxyFor(new URL(`${protocol}//${url.host}`), code);
  if (!proxy) {
    const AgentClass = protocol === 'https:' ? (await import('node:https')).Agent : Agent;
    return { agent: new AgentClass({ keepAlive: true }), name: url.origin };
  }
  const options = { keepAlive: true, timeout, signal };
  const agent =
    url.protocol === 'http:'
      ? new (await import('http-proxy-agent')).HttpProxyAgent(proxy, options)
      : new (await import('https-proxy-agent')).HttpsProxyAgent(proxy, options);
  // Else the library guesses it from the call stack.
  agent.protocol = protocol;
  return { agent, name: `${url.origin} (through the proxy ${proxy.origin})` };
}

/** The proxy that `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY` name for an address. Its credentials are secrets. */
function proxyFor(url: URL, code: ErrorCode): URL | undefined {
  const found = getProxyForUrl(url.href);
  if (!found) return undefined;
  // The library gives a bare HOST:PORT the scheme of the address. To curl and most others it is a plain HTTP proxy.
  const written = Object.values(process.env).includes(found) ? found : found.replace(/^https:/, 'http:');
  try {
    const proxy = new URL(written);
    const [user, password] = [proxy.username, proxy.password].map(decodeURIComponent);
    if (user || password) {
      const basic = Buffer.from(`${user}:${password}`).toString('base64');
      noteSecrets([password || user, proxy.password || proxy.username, basic]);
    }
    if (/^https?:$/.test(proxy.protocol)) return proxy;
  } catch {
    // Its message would quote the password.
  }
  const variable = `${url.protocol.slice(0, -1).toUpperCase()}_PROXY`;
  throw new ContraflowError(code, {
    message: `The proxy in ${variable} or ALL_PROXY is not an http:// or https:// URL.`,
    hint: `Percent-encode its password. To go round it, add ${url.hostname} to NO_PROXY.`,
  });
}
