/** The route at which an HTTP source takes messages. It stores the bytes of each record, which the workers decode. */

import type { FastifyRequest } from 'fastify';
import { ContraflowError } from '../../base/errors.js';
import { requestKeyOf, splitIngestBody } from '../../sources/http.js';
import type { RawMessage } from '../../storage/entries.js';
import { isPosted, typeLabel } from '../../workflow/connectors.js';
import type { SourceSpec } from '../../workflow/spec.js';
import { toTopicLevel } from '../../workflow/topics.js';
import { basicPassword } from '../auth.js';
import { about, bodyBytes, type Routes } from '../route.js';

type Params = { workflow: string; source: string };
const described = about('Stores messages for an HTTP source', { body: 'messages', status: 202 });

/** The OwnTracks apps read the answer as a list of messages for the phone. */
const OWNTRACKS_ANSWER = '[]';

export const ingestRoutes: Routes = (app, context) => {
  app.post<{ Params: Params }>('/ingest/:workflow/:source', described, async (request, reply) => {
    const { source } = request.params;
    const workflow = context.runtime().workflow(request.params.workflow);
    // First, so that no change comes between the settings that split it and those that it is stored under.
    const body = await bodyBytes(request);
    const spec = workflow.source(source);
    if (!isPosted(spec)) {
      const message = `Source "${source}" has type ${typeLabel(spec)}; only type http takes posts`;
      throw new ContraflowError('BAD_REQUEST', message);
    }
    const fromApp = spec.profile === 'owntracks' && basicPassword(request) !== undefined;
    const messages = fromApp
      ? splitOwnTracksPost(body, spec, request)
      : splitIngestBody(body, spec, request.headers['content-type']);
    const { traceparent } = request.headers;
    if (typeof traceparent === 'string') for (const message of messages) message.traceparent = traceparent;
    await workflow.ingest(source, messages, requestKeyOf(request.headers['idempotency-key'], source, body));
    // Written out, since a count has nothing that the usual serializer would hide or mend.
    reply.code(202).type('application/json; charset=utf-8');
    return fromApp ? OWNTRACKS_ANSWER : `{"accepted":${messages.length}}`;
  });
};

/** What the OwnTracks apps need beyond what any sender does. */
function splitOwnTracksPost(body: Buffer, spec: SourceSpec, { headers, query }: FastifyRequest): RawMessage[] {
  // An app posts nothing when a friend is deleted. After a refusal it would repeat that, and send no more positions.
  if (body.length === 0) return [];
  const messages = splitIngestBody(body, spec, headers['content-type']);
  const { u, d } = query as Record<string, unknown>;
  const [user, device] = [headers['x-limit-u'] ?? u, headers['x-limit-d'] ?? d];
  if (typeof user !== 'string' || typeof device !== 'string') return messages;
  // Not every version of the apps puts its topic in the payload.
  const topic = `owntracks/${toTopicLevel(user)}/${toTopicLevel(device)}`;
  return messages.map((message) => (/"topic"\s*:/.test(message.payload.toString()) ? message : { ...message, topic }));
}
