import Fastify from 'fastify';
import { onTestFinished } from 'vitest';
import { ingestRoutes } from '../../src/api/routes/ingest.js';
import { MAX_BODY_BYTES } from '../../src/base/limits.js';
import type { FakeInlet } from '../mqtt/support.js';

/** An HTTP source has no connector, so this serves the real route in front of the inlet. */
export async function serveIngest(inlet: FakeInlet) {
  const workflow = {
    source: () => ({ type: 'http', format: 'json' }),
    ingest(_source, messages) {
      for (const message of messages) inlet.append(message);
      return inlet.stored(true);
    },
  };
  const app = Fastify({ bodyLimit: MAX_BODY_BYTES });
  app.addContentTypeParser('*', { parseAs: 'buffer' }, (_request, body, done) => done(null, body));
  ingestRoutes(app, { runtime: () => ({ workflow: () => workflow }) });
  const url = await app.listen({ host: '127.0.0.1', port: 0 });
  onTestFinished(() => app.close());
  inlet.connected(true);
  let acknowledged = 0;
  let refused = false;
  async function send(payloads: string[]) {
    const headers = { 'content-type': 'application/x-ndjson', connection: 'close' };
    const answer = await fetch(`${url}/ingest/w/in`, { method: 'POST', headers, body: payloads.join('\n') });
    const { accepted } = await answer.json();
    if (answer.status === 202) acknowledged += accepted;
    else refused = true;
  }
  return { send, acknowledged: () => acknowledged, refused: () => refused, stop: () => app.close() };
}
