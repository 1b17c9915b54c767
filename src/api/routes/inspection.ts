import * as z from 'zod';
import { ContraflowError } from '../../base/errors.js';
import { oneLetter } from '../../runtime/observe/probes.js';
import type { RuntimeStatus } from '../../runtime/public/handles.js';
import { prometheusText } from '../../telemetry/prometheus.js';
import { about, chosenWorkflow, jsonBody, queryOf, type Routes, workflowName, workflowQuery } from '../route.js';

export const healthRoutes: Routes = (app, context) => {
  app.get('/healthz', about('Answers while the process is up'), async () => ({ ok: true }));

  app.get('/readyz', about('Answers 200 once every source is subscribed, else 503'), async () => {
    if (!context.runtime().status().ready) throw new ContraflowError('UNAVAILABLE', 'Not every source is subscribed');
    return { ready: true };
  });
};

export const statusRoutes: Routes = (app, context) => {
  app.get(
    '/api/v1/status',
    about('Gives rates, counts, versions and replicas'),
    async (request): Promise<RuntimeStatus> => {
      const name = workflowName(request);
      if (name === undefined) return context.runtime().status();
      const workflow = context.runtime().workflow(name).status();
      return { ready: workflow.ready, workflows: [workflow] };
    },
  );

  app.get<{ Params: { name: string } }>(
    '/api/v1/workflows/:name/model',
    about('Gives what the scheduler sees', { query: null }),
    async (request) => context.runtime().workflow(request.params.name).model(),
  );

  app.get('/metrics', about('Gives metrics for Prometheus', { answers: 'text/plain' }), async (_request, reply) => {
    const text = prometheusText(context.runtime().status());
    return reply.type('text/plain; version=0.0.4; charset=utf-8').send(text);
  });
};

const limit = z.coerce.number().int().min(1).optional();
const where = { node: z.string().optional(), reason: z.string().optional() };

const copyQuery = workflowQuery.extend({ source: z.string() }).strict();
const historyQuery = workflowQuery.extend({ limit }).strict();
// In the query, because a key is a device's text: it may be empty, long, or "..".
const stateQuery = workflowQuery.extend({ key: z.string() }).strict();
const lettersQuery = workflowQuery.extend({ ...where, limit, includeRetried: z.stringbool().optional() }).strict();
const retryBody = z.strictObject({
  ...where,
  numbers: z.array(z.int().min(1)).min(1).optional(),
  all: z.literal(true).optional(),
});

export const inspectionRoutes: Routes = (app, context) => {
  app.get('/api/v1/graph', about('Gives the running graph'), async (request) =>
    chosenWorkflow(request, context).graph(),
  );

  app.get('/api/v1/connectors', about('Gives the brokers, topics and files of sources and sinks'), async (request) =>
    chosenWorkflow(request, context).connectors(),
  );

  const copy = about('Gives the graph and code with no way in or out, for a load test', { query: copyQuery });
  app.get('/api/v1/scratch-copy', copy, async (request, reply) => {
    const made = await chosenWorkflow(request, context).scratchCopy(queryOf(request, copyQuery).source);
    // As text, since hiding secrets in an answer could break its code. Its settings hold none.
    return reply.type('application/json').send(JSON.stringify(made));
  });

  app.get('/api/v1/history', about('Lists past changes', { query: historyQuery }), async (request) => {
    const { limit } = queryOf(request, historyQuery);
    return { history: await chosenWorkflow(request, context).history({ limit }) };
  });

  app.get<{ Params: { service: string } }>(
    '/api/v1/services/:service/state',
    about("Gives one key's state", { query: stateQuery }),
    async (request) => chosenWorkflow(request, context).state(request.params.service, queryOf(request, stateQuery).key),
  );

  app.get('/api/v1/dead-letters', about('Lists dead letters', { query: lettersQuery }), async (request) => {
    const { node, reason, limit, includeRetried } = queryOf(request, lettersQuery);
    return chosenWorkflow(request, context).deadLetters({ node, reason, limit, includeRetried });
  });

  app.get<{ Params: { number: string } }>(
    '/api/v1/dead-letters/:number',
    about('Gives one dead letter'),
    async (request) => oneLetter(chosenWorkflow(request, context), request.params.number),
  );

  app.post('/api/v1/dead-letters/purge', about('Deletes the dead letters'), async (request) =>
    chosenWorkflow(request, context).purgeDeadLetters(),
  );

  app.post('/api/v1/dead-letters/retry', about('Retries dead letters', { body: retryBody }), async (request) => {
    const { all, ...filter } = await jsonBody(request, retryBody);
    if (!all && Object.keys(filter).length === 0) {
      throw new ContraflowError('BAD_REQUEST', 'body: give "numbers", "node" or "reason", or else "all": true');
    }
    return chosenWorkflow(request, context).retryDeadLetters(filter);
  });
};

const described = about('Streams a backup of the workflow', { answers: 'application/octet-stream' });

export const backupRoutes: Routes = (app, context) => {
  // Not a GET, and not for a token that only reads: plans hold credentials.
  app.post('/api/v1/backup', described, async (request, reply) => {
    const stream = await chosenWorkflow(request, context).backupStream();
    // A client that left during the wait would otherwise pin the segments for good.
    if (request.socket.destroyed) stream.destroy();
    return reply.type('application/octet-stream').header('cache-control', 'no-store').send(stream);
  });
};
