import { createHash, timingSafeEqual } from 'node:crypto';
import type { FastifyInstance } from 'fastify';
import { ContraflowError } from '../errors.js';

// Digests are of one length, so the comparison does not reveal the token's.
const digest = (token: string): Buffer => createHash('sha256').update(token).digest();

/** Refuses a request before its body is read. */
export function requireToken(app: FastifyInstance, token: string): void {
  const expected = digest(token);
  app.addHook('onRequest', async (request, reply) => {
    if (request.routeOptions.config.public) return;
    const given = /^Bearer +(.+)$/i.exec(request.headers.authorization ?? '')?.[1];
    if (given !== undefined && timingSafeEqual(digest(given), expected)) return;
    reply.header('www-authenticate', 'Bearer');
    throw new ContraflowError('UNAUTHORIZED', {
      message: given === undefined ? 'The header "Authorization: Bearer TOKEN" is missing' : 'The token is wrong',
      hint: "Use the runtime's CONTRAFLOW_TOKEN, or else the token in api.json in its data directory.",
    });
  });
}
