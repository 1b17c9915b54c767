/** The routes that report on a runtime, and look into a workflow's state, records, dead letters and backup. */

import type { Writable } from 'node:stream';
import * as z from 'zod';
import { ContraflowError } from '../../base/errors.js';
import { oneLetter } from '../../runtime/observe/dead-letters.js';
import type { RuntimeStatus, TappedRecord } from '../../runtime/public/handles.js';
import { metricsOf, prometheusText } from '../metrics.js';
import {
  about,
  lineStreams,
  queryOf,
  type Routes,
  readableJson,
  workflowName,
  workflowQuery,
  workflowRoutes,
} from '../route.js';

const limit = z.coerce.number().int().min(1).optional();
const where = { node: z.string().optional(), reason: z.string().optional() };

const copyQuery = workflowQuery.extend({ source: z.string() }).strict();
const historyQuery = workflowQuery.extend({ limit }).strict();
// In the query, because a key is a device's text: it may be empty, long, or "..".
const stateQuery = workflowQuery.extend({ key: z.string().optional() }).strict();
const codeQuery = workflowQuery.extend({ previous: z.stringbool().optional() }).strict();
const lettersQuery = workflowQuery.extend({ ...where, limit, includeRetried: z.stringbool().optional() }).strict();
const retryBody = z.strictObject({
  ...where,
  numbers: z.array(z.int().min(1)).min(1).optional(),
  all: z.literal(true).optional(),
});

const discardBody = z
  .strictObject({ numbers: retryBody.shape.numbers, through: z.int().min(1).optional() })
  .refine(({ numbers, through }) => !numbers !== !through, 'give either "numbers" or "through"');

export const statusRoutes: Routes = (app, context) => {
  app.get('/healthz', about('Answers while the process is up'), async () => ({ ok: true }));

  app.get('/readyz', about('Answers 200 once every source is subscribed, else 503'), async () => {
    if (!context.runtime().status().ready) throw new ContraflowError('UNAVAILABLE', 'Not every source is subscribed');
    return { ready: true };
  });

  app.get('/api/v1/status', about('Gives rates, counts, versions and replicas'), async (request) => {
    const name = workflowName(request);
    if (name === undefined) return context.runtime().status();
    const workflow = context.runtime().workflow(name).status();
    return { ready: workflow.ready, workflows: [workflow] } satisfies RuntimeStatus;
  });

  app.get<{ Params: { name: string } }>(
    '/api/v1/workflows/:name/model',
    about('Gives what the scheduler sees', { query: null }),
    async (request) => context.runtime().workflow(request.params.name).model(),
  );

  app.get('/metrics', about('Gives metrics for Prometheus', { answers: 'text/plain' }), async (_request, reply) => {
    const text = prometheusText(metricsOf(context.runtime().status().workflows));
    return reply.type('text/plain; version=0.0.4; charset=utf-8').send(text);
  });
};

export const inspectionRoutes: Routes = (app, context) => {
  const route = workflowRoutes(app, context);
  route('GET', 'graph', { summary: 'Gives the running graph' }, (workflow) => workflow.graph());

  const connectors = { summary: 'Gives the brokers, topics and files of sources and sinks' };
  route('GET', 'connectors', connectors, (workflow) => workflow.connectors());

  const copy = { summary: 'Gives the graph and code with no way in or out, for a load test', query: copyQuery };
  route('GET', 'scratch-copy', copy, async (workflow, { query, reply }) => {
    const made = await workflow.scratchCopy(query.source);
    // As text, since hiding secrets in an answer could break its code. Its settings hold none.
    return reply.type('application/json').send(JSON.stringify(made));
  });

  route('GET', 'history', { summary: 'Lists past changes', query: historyQuery }, async (workflow, { query }) => ({
    history: await workflow.history({ limit: query.limit }),
  }));

  // Not for a token that only reads: code may hold a secret that nothing marks as one.
  const code = { summary: "Gives a service's running code or query, and its params", query: codeQuery };
  route('GET', 'services/:service/code', code, (workflow, { params, query }) => workflow.code(params.service, query));

  const state = { summary: "Gives one key's state", query: stateQuery };
  route('GET', 'services/:service/state', state, (it, { params, query }) => it.state(params.service, query.key));

  route('GET', 'dead-letters', { summary: 'Lists dead letters', query: lettersQuery }, (workflow, { query }) => {
    const { node, reason, limit, includeRetried } = query;
    return workflow.deadLetters({ node, reason, limit, includeRetried });
  });

  route('GET', 'dead-letters/:number', { summary: 'Gives one dead letter' }, (workflow, { params }) =>
    oneLetter(workflow, params.number),
  );

  route('POST', 'dead-letters/purge', { summary: 'Deletes the dead letters' }, (it) => it.purgeDeadLetters());

  const discard = { summary: 'Takes dead letters off the list', body: discardBody };
  route('POST', 'dead-letters/discard', discard, (workflow, { body: { numbers = [], through } }) =>
    workflow.discardDeadLetters(through ? { through } : numbers),
  );

  route('POST', 'dead-letters/retry', { summary: 'Retries dead letters', body: retryBody }, (workflow, { body }) => {
    const { all, ...filter } = body;
    if (all || Object.keys(filter).length > 0) return workflow.retryDeadLetters(filter);
    throw new ContraflowError('BAD_REQUEST', 'body: give "numbers", "node" or "reason", or else "all": true');
  });

  // Not a GET, and not for a token that only reads: plans hold credentials.
  const backup = { summary: 'Streams a backup of the workflow', answers: 'application/octet-stream' };
  route('POST', 'backup', backup, async (workflow, { reply }) => {
    const stream = await workflow.backupStream();
    // A client that left during the wait would otherwise pin the segments for good.
    if (reply.request.socket.destroyed) stream.destroy();
    return reply.type('application/octet-stream').header('cache-control', 'no-store').send(stream);
  });
};

const condition = z.string().regex(/^[^=]*[^=!<>]=/, 'must be written field=value');
const conditions = z.preprocess((given) => [given].flat(), z.array(condition)).default([]);
const tapQuery = workflowQuery.extend({ count: limit, where: conditions }).strict();

const tapOptions = {
  ...about('Streams the records that leave a node', { query: tapQuery, answers: 'application/x-ndjson' }),
  exposeHeadRoute: false,
};

export const tapRoutes: Routes = (app, context) => {
  const answerInLines = lineStreams(app);
  app.get<{ Params: { node: string } }>('/api/v1/nodes/:node/tap', tapOptions, (request, reply) => {
    const stream = new TapStream(reply.raw, queryOf(request, tapQuery));
    const workflow = context.runtime().workflow(workflowName(request));
    const stop = workflow.tap(request.params.node, (records, missed) => stream.write(records, missed));
    answerInLines(reply, stop);
  });
};

/** One line of a tap's answer. */
export type TapLine = TappedRecord | { missed: number };

export interface TapFilter {
  /** Ends after this many records. */
  count?: number;
  /** Each is `field=value`, and all must hold. */
  where: string[];
}

/** What may wait for a slow client. Records beyond it are counted and left out. */
const MAX_WAITING_BYTES = 2 ** 20;

/** Writes the records that pass the filter as NDJSON. */
export class TapStream {
  private readonly tests: ((value: unknown) => boolean)[];
  private wanted: number;
  private missed = 0;

  constructor(
    private readonly output: Writable,
    { count = Number.POSITIVE_INFINITY, where }: TapFilter,
  ) {
    this.wanted = count;
    this.tests = where.map(fieldTest);
    output.on('drain', () => this.write([], 0));
  }

  write(records: TappedRecord[], missed: number): void {
    const { output } = this;
    if (output.writableEnded || output.destroyed) return;
    this.missed += missed;
    const matching = records.filter(({ value }) => this.tests.every((test) => test(value)));
    const room = MAX_WAITING_BYTES - output.writableLength;
    let text = '';
    if (this.missed > 0 && room > 0) {
      text = `${readableJson({ missed: this.missed })}\n`;
      this.missed = 0;
    }
    let sent = 0;
    while (sent < matching.length && sent < this.wanted && text.length < room) {
      text += `${readableJson(matching[sent++])}\n`;
    }
    this.wanted -= sent;
    this.missed += matching.length - sent;
    if (this.wanted === 0) output.end(text);
    else if (text) output.write(text);
  }
}

/**
 * Compares as text, so that `vehicle=42` finds both the number and the string. A field may be a dotted path. Spaces,
 * quotes and a second `=` may belong to the value, or be there as in a query: `vehicle == 'bus-1'`.
 */
function fieldTest(condition: string): (value: unknown) => boolean {
  const at = condition.indexOf('=');
  const [field, written] = [condition.slice(0, at), condition.slice(at + 1)];
  const bare = written.replace(/^=/, '').trim();
  const wanted = [written, bare, /^['"‘“](.*)['"’”]$/s.exec(bare)?.[1]];
  const path = field.trim().split('.');
  const child = (value: unknown, key: string): unknown => (value as Record<string, unknown> | undefined)?.[key];
  return (value) => {
    const found = child(value, field) ?? child(value, field.trim()) ?? path.reduce(child, value);
    return (found === null || typeof found !== 'object') && found !== undefined && wanted.includes(String(found));
  };
}
