/** The proxy that `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY` name for an address. Its credentials are secrets. */
import type { Agent } from 'node:http';
import { getProxyForUrl } from 'proxy-from-env';
import { ContraflowError } from '../../base/errors.js';
import { noteSecrets } from '../../base/redaction.js';

export function proxyFor(url: URL): URL | undefined {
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
  throw new ContraflowError('SINK_FAILED', {
    message: `The proxy in ${variable} or ALL_PROXY is not an http:// or https:// URL.`,
    hint: `Percent-encode its password. To go round it, add ${url.hostname} to NO_PROXY.`,
  });
}

/** `timeout` and `signal` end a connection on which the proxy has not answered. */
export async function proxyAgent(url: URL, proxy: URL, timeout: number, signal: AbortSignal): Promise<Agent> {
  const options = { keepAlive: true, timeout, signal };
  const agent =
    url.protocol === 'https:'
      ? new (await import('https-proxy-agent')).HttpsProxyAgent(proxy, options)
      : new (await import('http-proxy-agent')).HttpProxyAgent(proxy, options);
  // Else the library guesses it from the call stack.
  agent.protocol = url.protocol;
  return agent;
}
