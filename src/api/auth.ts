/** Who may use the API: which token opens which route, how often, and on which addresses it is safe to listen. */

import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify';
import { ContraflowError } from '../base/errors.js';
import { isLoopback, sameSecret } from '../base/listening.js';
import { ROLES, type Role, TOKEN_VARIABLES, type Tokens } from './access.js';

/** Who may use a route besides the full token. A route that is not listed needs the full token. */
export const OPEN_TO: Record<string, Role | 'anyone' | undefined> = {
  'GET /healthz': 'anyone',
  'GET /readyz': 'anyone',
  'GET /': 'anyone',
  'GET /dashboard/:file': 'anyone',
  'GET /api/v1/dashboard/settings': 'read',
  'GET /api/v1/dashboard/overview': 'read',
  'GET /api/v1/dashboard/map': 'read',
  'GET /api/v1/dashboard/events': 'read',
  'GET /api/v1/dashboard/events/news': 'read',
  'GET /api/v1/dashboard/track': 'read',
  'POST /ingest/:workflow/:source': 'ingest',
  'GET /metrics': 'read',
  'GET /api/v1/status': 'read',
  'GET /api/v1/workflows/:name/model': 'read',
  'GET /api/v1/history': 'read',
  'GET /api/v1/graph': 'read',
  'GET /api/v1/openapi.json': 'read',
  'GET /api/v1/nodes/:node/tap': 'read',
  'GET /api/v1/services/:service/state': 'read',
  'GET /api/v1/views': 'read',
  'GET /api/v1/views/:view': 'read',
  'GET /api/v1/views/:view/:key': 'read',
  'GET /api/v1/dead-letters': 'read',
  'GET /api/v1/dead-letters/:number': 'read',
};

/** The kind of token that each admitted request carries. Ingest requests are not listed. */
export const callerRoles = new WeakMap<FastifyRequest, Role>();

/** The password of Basic authentication, which holds a token. The user name is ignored. */
export function basicPassword({ headers }: FastifyRequest): string | undefined {
  const encoded = /^Basic +(.+)$/i.exec(headers.authorization ?? '')?.[1];
  return encoded && /:(.*)/.exec(Buffer.from(encoded, 'base64').toString())?.[1];
}

/** Refuses a request before its body is read. */
export function guardRoutes(app: FastifyInstance, tokens: Tokens, limit: RateLimit): void {
  const secrets = ROLES.map((role) => ({ role, secret: Buffer.from(tokens[role]) }));
  const roleOf = (token: Buffer): Role | undefined =>
    secrets.filter(({ secret }) => sameSecret(token, secret))[0]?.role;

  const admit = (request: FastifyRequest, reply: FastifyReply): void => {
    const route = `${request.method === 'HEAD' ? 'GET' : request.method} ${request.routeOptions.url}`;
    const needed = OPEN_TO[route] ?? 'full';
    if (needed === 'anyone') return;
    // A browser adds the Basic credentials that it has cached to requests that any page makes. Its posts have an Origin.
    const takesBasic = needed === 'ingest' && request.headers.origin === undefined;
    const bearer = /^Bearer +(.+)$/i.exec(request.headers.authorization ?? '')?.[1];
    const given = bearer ?? (takesBasic ? basicPassword(request) : undefined);
    const role = given === undefined ? undefined : roleOf(Buffer.from(given));

    // Counted apart, so that neither unknown callers nor a flood of posts can use up the operator's share.
    if (!limit.admits(`${role ?? 'unknown'} ${needed === 'ingest' ? 'posting' : 'other'}`)) {
      reply.header('retry-after', '1');
      throw new ContraflowError('RATE_LIMITED', {
        message: `Too many requests${role ? '' : ' without a valid token'}: the limit is ${limit.perSecond} a second`,
        hint: 'Send more messages in each request, or raise `run --rate-limit`.',
      });
    }
    if (role === undefined) {
      // Some clients send a password only after this challenge.
      reply.header('www-authenticate', takesBasic ? ['Bearer', 'Basic realm="ingest", charset="UTF-8"'] : 'Bearer');
      throw new ContraflowError('UNAUTHORIZED', {
        message: given === undefined ? 'The header "Authorization: Bearer TOKEN" is missing' : 'The token is wrong',
        hint: "Use the runtime's CONTRAFLOW_TOKEN, or else one that `contraflow token` shows on its machine.",
      });
    }
    if (needed !== 'ingest') callerRoles.set(request, role);
    if (role === 'full' || role === needed || request.is404) return;
    const enough = needed === 'full' ? 'full' : `${needed} or the full`;
    throw new ContraflowError('FORBIDDEN', `This is the ${role} token, and ${route} needs the ${enough} token`);
  };
  // Not async, which spares each request a promise.
  app.addHook('onRequest', (request, reply, done) => {
    admit(request, reply);
    done();
  });
}

/** A token bucket for each kind of caller, which holds one second's worth. The kinds must be few. */
export class RateLimit {
  private readonly buckets = new Map<string, { left: number; at: number }>();

  constructor(readonly perSecond: number) {}

  admits(caller: string, now: number = performance.now()): boolean {
    const { perSecond } = this;
    const { left, at } = this.buckets.get(caller) ?? { left: perSecond, at: now };
    const available = Math.min(perSecond, left + ((now - at) * perSecond) / 1000);
    this.buckets.set(caller, { left: available >= 1 ? available - 1 : available, at: now });
    return available >= 1;
  }
}

/** Wrong tokens never lock the right one out, so its length is all that stands against guessing. */
const SHORTEST_TOKEN = 16;

/** Throws if the API must not listen at `host`. Returns a warning if it may, but at a risk. */
export function checkExposure(host: string, tokens: Tokens, encrypted: boolean): string | undefined {
  if (isLoopback(host)) return undefined;
  const weak = ROLES.find((role) => tokens[role].length < SHORTEST_TOKEN);
  if (weak) {
    throw new ContraflowError('LISTEN_FAILED', {
      message: `The API will not listen on ${host}, beyond this machine, with a ${weak} token that is short enough to guess`,
      hint: `Set ${TOKEN_VARIABLES[weak]} to ${SHORTEST_TOKEN} characters or more, or unset it to have one made.`,
    });
  }
  if (encrypted) return undefined;
  return `The API listens on ${host} in plain text, so its tokens can be read on the way. Give --tls-cert and --tls-key.`;
}
