/** Keeps a WebSocket source connected, and says why when it is not. */

import { setTimeout as sleep } from 'node:timers/promises';
import { Backoff } from '../../base/backoff.js';
import { messageOf } from '../../base/errors.js';
import { redact } from '../../base/redaction.js';
import type { Inlet, Listener, OpenContext } from '../../connector/define.js';
import { routeTo } from '../../http/proxy.js';
import { tlsOptions } from '../../http/tls.js';
import { Link } from './link.js';
import type { WebSocketSpec } from './settings.js';

const RECONNECT = { firstMs: 500, longestMs: 30_000, jitter: 0.5 };
/** A server that refuses a subscription has accepted the connection first, so that alone resets no backoff. */
const STEADY_MS = 10_000;

export async function openListener(spec: WebSocketSpec, { signal, log }: OpenContext): Promise<Listener> {
  const url = new URL(spec.url);
  const tls = spec.tls && (await tlsOptions(spec.tls, url, 'SOURCE_FAILED'));
  const route = await routeTo(url, { timeout: spec.timeout, signal, code: 'SOURCE_FAILED' });
  let link: Link | undefined;
  let running: Promise<void> | undefined;

  async function run(inlet: Inlet): Promise<void> {
    const backoff = new Backoff(RECONNECT);
    let logged: string | undefined;
    let doubted = false;
    const onUp = (): void => {
      if (logged !== undefined) log.info({ server: route.name }, 'The source is connected');
      logged = undefined;
      inlet.connected(true);
    };
    while (!signal.aborted) {
      link = new Link({ spec, route, tls, inlet, doubted, onUp });
      const { cause, openMs, waitMs, refused } = await link.ended;
      if (signal.aborted) return;
      const problem = redact(cause);
      inlet.connected(false, problem);
      if (problem !== logged) log.warn({ problem }, 'The source has no connection; it keeps trying');
      logged = problem;
      doubted = refused;
      if (openMs >= STEADY_MS) backoff.reset();
      // A full journal holds the next connection back too.
      await link.stored();
      await sleep(Math.max(backoff.next(), waitMs), undefined, { signal }).catch(() => {});
    }
  }

  return {
    start(inlet) {
      running = run(inlet).catch((error) => inlet.connected(false, `Cannot store messages: ${messageOf(error)}`));
    },
    get unanswered() {
      return link?.unanswered;
    },
    async close() {
      link?.close();
      await running;
      await link?.stored().catch(() => {});
      route.agent.destroy();
    },
  };
}
