/** The HTTP server: it listens, guards and adds the routes, and turns every failure into the same form of answer. */

import { type AddressInfo, isIPv6, type Socket } from 'node:net';
import { type FastifyInstance, type FastifyReply, fastify } from 'fastify';
import { ContraflowError, type ErrorCode, errorCatalogue, messageOf, type Problem } from '../base/errors.js';
import { inMib, MAX_BODY_BYTES, MAX_KEY_LENGTH } from '../base/limits.js';
import type { Identity } from '../base/listening.js';
import { noteSecrets, redact } from '../base/redaction.js';
import type { Runtime } from '../runtime/public/handles.js';
import type { Logger } from '../telemetry/logger.js';
import { DEFAULT_RATE_LIMIT, type Tokens } from './access.js';
import { checkExposure, guardRoutes, RateLimit } from './auth.js';
import type { Route } from './openapi.js';
import { type ApiContext, about, type ErrorBody, readableJson } from './route.js';
import { changeRoutes } from './routes/changes.js';
import { dashboardRoutes } from './routes/dashboard.js';
import { dashboardFleetRoutes } from './routes/dashboard-fleet.js';
import { ingestRoutes } from './routes/ingest.js';
import { inspectionRoutes, statusRoutes, tapRoutes } from './routes/inspection.js';
import { replayRoutes } from './routes/replay.js';
import { viewRoutes } from './routes/views.js';

const ROUTES = [
  statusRoutes,
  ingestRoutes,
  changeRoutes,
  inspectionRoutes,
  tapRoutes,
  replayRoutes,
  viewRoutes,
  dashboardRoutes,
  dashboardFleetRoutes,
];
const CLOSE_GRACE_MS = 2000;

export interface ApiOptions {
  host: string;
  port: number;
  /** Take any free port if `port` is in use. */
  orFreePort?: boolean;
  tokens: Tokens;
  /** The content of the PEM files. Left out: plain HTTP. */
  identity?: Identity;
  /** Requests a second for each token. */
  rateLimit?: number;
  log: Logger;
}

export interface Api {
  /** Where a client on this machine reaches it. */
  url: string;
  /** Until this is called, /healthz answers 200 and the rest 503: recovery can take a while. */
  serve(runtime: Runtime): void;
  close(): Promise<void>;
}

export async function startApi(options: ApiOptions): Promise<Api> {
  const { host, tokens, identity, log } = options;
  noteSecrets(Object.values(tokens));
  const warning = checkExposure(host, tokens, identity !== undefined);
  if (warning) log.warn({}, warning);
  let served: Runtime | undefined;
  const app = createApp(options, {
    runtime: () => {
      if (!served) throw new ContraflowError('UNAVAILABLE', 'The runtime is starting');
      return served;
    },
  });
  // Not the HTTP server's own list, which lacks connections that have not finished a TLS handshake.
  const sockets = new Set<Socket>();
  app.server.on('connection', (socket: Socket) => sockets.add(socket.once('close', () => sockets.delete(socket))));
  await listen(app, options);
  return {
    url: localUrl(app.server.address() as AddressInfo, identity ? 'https' : 'http'),
    serve: (runtime) => {
      served = runtime;
    },
    close: async () => {
      // A client that never finishes its request must not hold up the exit.
      const deadline = setTimeout(() => {
        for (const socket of sockets) socket.destroy();
      }, CLOSE_GRACE_MS);
      await app.close();
      clearTimeout(deadline);
    },
  };
}

function createApp(options: ApiOptions, context: ApiContext): FastifyInstance {
  const { tokens, identity, rateLimit = DEFAULT_RATE_LIMIT, log } = options;
  const app = fastify({
    https: identity ?? null,
    bodyLimit: MAX_BODY_BYTES,
    // Limits how long a request takes to arrive. Its answer may take any time, as a shadow's or a tap's does.
    requestTimeout: 300_000,
    return503OnClosing: false,
    // Bodies are checked with zod, so the compilers that Fastify would load for JSON Schema are left out.
    schemaController: { compilersFactory: { buildValidator: noCompiler, buildSerializer: noCompiler } },
    routerOptions: { ignoreTrailingSlash: true, ignoreDuplicateSlashes: true, maxParamLength: 12 * MAX_KEY_LENGTH },
    frameworkErrors: (error, _request, reply) => sendError(reply, error, log),
  });
  app.removeAllContentTypeParsers();
  // Fastify remembers its choice of parser only for a type that is named.
  for (const type of ['application/json', '*']) {
    app.addContentTypeParser(type, { parseAs: 'buffer' }, (_request, body, done) => done(null, body));
  }
  app.setReplySerializer(readableJson);
  app.setErrorHandler((error, _request, reply) => sendError(reply, error, log));
  app.setNotFoundHandler(async ({ method, url }) => {
    throw new ContraflowError('NOT_FOUND', `There is no route ${method} ${url}`);
  });
  guardRoutes(app, tokens, new RateLimit(rateLimit));
  // First, so that it sees the others being added.
  openApiRoutes(app);
  for (const routes of ROUTES) routes(app, context);
  return app;
}

function noCompiler(): never {
  throw new Error('A route has a JSON Schema, which nothing here compiles');
}

async function listen(app: FastifyInstance, options: ApiOptions): Promise<void> {
  const { host, port } = options;
  try {
    await app.listen({ host, port });
  } catch (error) {
    const taken = (error as NodeJS.ErrnoException).code === 'EADDRINUSE';
    if (taken && options.orFreePort && port !== 0) return listen(app, { ...options, port: 0 });
    throw new ContraflowError('LISTEN_FAILED', {
      message: `The API cannot listen on ${host}:${port}: ${taken ? 'the port is in use' : messageOf(error)}`,
      hint: taken ? 'Is another runtime up? Choose a port with --port N, or any free one with --port 0.' : undefined,
    });
  }
}

function localUrl({ address, port }: AddressInfo, scheme: string): string {
  const host = { '0.0.0.0': '127.0.0.1', '::': '::1' }[address] ?? address;
  return `${scheme}://${isIPv6(host) ? `[${host}]` : host}:${port}`;
}

function openApiRoutes(app: FastifyInstance): void {
  const routes: Route[] = [];
  app.addHook('onRoute', ({ method, url, config }) => {
    for (const one of [method].flat()) if (one !== 'HEAD') routes.push({ method: one, url, about: config?.about });
  });

  let document: string | undefined;
  app.get('/api/v1/openapi.json', about('Describes this API', { query: null }), async (_request, reply) => {
    document ??= JSON.stringify((await import('./openapi.js')).openApiDocument(routes));
    // As bytes, which the serializer of answers leaves alone.
    return reply.type('application/json').send(Buffer.from(document));
  });
}

function sendError(reply: FastifyReply, thrown: unknown, log: Logger): void {
  const isTooLarge = (thrown as { code?: string } | undefined)?.code === 'FST_ERR_CTP_BODY_TOO_LARGE';
  const error = isTooLarge
    ? new ContraflowError('TOO_LARGE', `The body is larger than the limit of ${inMib(MAX_BODY_BYTES)}`)
    : thrown;
  const message = redact(messageOf(error));
  const send = (status: number, code: ErrorCode, problems: Problem[] = [{ message }]): void => {
    reply.code(status).send({ error: { code, message, problems } } satisfies ErrorBody);
  };
  // Fastify's own refusals, such as of a malformed URL, carry their status.
  const status = (error as { statusCode?: number } | undefined)?.statusCode ?? 500;
  if (error instanceof ContraflowError) {
    if (error.code === 'UNAVAILABLE') reply.header('retry-after', '1');
    send(errorCatalogue[error.code].status, error.code, error.problems);
  } else if (status < 500) {
    send(status, 'BAD_REQUEST');
  } else {
    log.error({ error, route: reply.request.routeOptions.url }, 'A request failed');
    send(500, 'INTERNAL');
  }
}
