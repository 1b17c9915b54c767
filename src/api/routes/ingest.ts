import { ContraflowError } from '../../base/errors.js';
import { requestKeyOf, splitIngestBody } from '../../sources/http.js';
import { about } from '../about.js';
import { basicPassword } from '../auth.js';
import type { Routes } from '../context.js';
import { OWNTRACKS_ANSWER, splitOwnTracksPost } from '../owntracks-post.js';
import { bodyBytes } from '../request.js';

type Params = { workflow: string; source: string };
const described = about('Stores messages for an HTTP source', { body: 'messages', status: 202 });

export const ingestRoutes: Routes = (app, context) => {
  app.post<{ Params: Params }>('/ingest/:workflow/:source', described, async (request, reply) => {
    const { source } = request.params;
    const workflow = context.runtime().workflow(request.params.workflow);
    // First, so that no change comes between the settings that split it and those that it is stored under.
    const body = await bodyBytes(request);
    const spec = workflow.source(source);
    if (spec.type !== 'http') {
      throw new ContraflowError('BAD_REQUEST', `Source "${source}" has type ${spec.type}; only type http takes posts`);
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
