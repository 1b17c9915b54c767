import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';

const flat = (list = []) => Object.fromEntries(list.map(({ key, value }) => [key, Object.values(value)[0]]));

/** An OTLP/HTTP receiver on loopback. It keeps any other request too, so it also serves as a sink's destination. */
export async function startCollector() {
  const requests = [];
  const server = createServer(async (request, response) => {
    requests.push({ path: request.url, headers: request.headers, body: await buffer(request) });
    response.end();
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const sent = (path: string) => requests.filter((it) => it.path === path).map(({ body }) => JSON.parse(body));
  return {
    url,
    requests,
    env: { OTEL_EXPORTER_OTLP_ENDPOINT: url, OTEL_EXPORTER_OTLP_PROTOCOL: 'http/json', OTEL_BSP_SCHEDULE_DELAY: '50' },
    spans: () =>
      sent('/v1/traces')
        .flatMap((it) => it.resourceSpans)
        .flatMap(({ resource, scopeSpans }) =>
          scopeSpans[0].spans.map((it) => ({
            ...it,
            attributes: flat(it.attributes),
            resource: flat(resource.attributes),
          })),
        ),
    metrics: () => sent('/v1/metrics').at(-1)?.resourceMetrics[0].scopeMetrics[0].metrics,
  };
}

export const traceId = (n: number) => n.toString(16).padStart(32, 'a');
export const SENDER_SPAN = 'b7ad6b7169203331';
export const traceparent = (n: number, flags = '01') => `00-${traceId(n)}-${SENDER_SPAN}-${flags}`;
