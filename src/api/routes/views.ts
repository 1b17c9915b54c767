/** The routes that answer from a workflow's views, in pages or as server-sent events. */

import type { ServerResponse } from 'node:http';
import type { FastifyReply } from 'fastify';
import * as z from 'zod';
import { ContraflowError, messageOf } from '../../base/errors.js';
import { timeOfMoment } from '../../formats/time/moment.js';
import { MAX_PAGE_RECORDS } from '../../runtime/io/views.js';
import type { ViewChanges, ViewPage, WorkflowViews } from '../../runtime/public/handles.js';
import { lineStreams, type Routes, readableJson, redactedJson, workflowQuery, workflowRoutes } from '../route.js';

const LIMIT = `must be a whole number from 1 to ${MAX_PAGE_RECORDS}`;

const EVENTS = 'text/event-stream';
/** A proxy closes a connection that stays silent. */
const HEARTBEAT_MS = 15_000;

// An offset's plus sign becomes a space in a query that was not escaped.
const momentOf = (name: string, text: string | undefined): number | undefined =>
  text === undefined ? text : timeOfMoment(name, text.trim().replace(/(T[\d:.]+) (\d\d:?\d\d)$/, '$1+$2'));

const position = z.string().regex(/^\d{1,15}$/, 'must be the position of a page, or the id of an event');
const keyQuery = workflowQuery
  .extend({
    since: z.string().optional().describe('Gives the past from this time on, or from so long ago'),
    until: z.string().optional().describe('Gives the past before this time, or before so long ago'),
    order: z.enum(['newest', 'oldest']).optional().describe('Which come first in the past. Left out: the newest'),
    limit: z.coerce
      .number(LIMIT)
      .int(LIMIT)
      .min(1, LIMIT)
      .max(MAX_PAGE_RECORDS, LIMIT)
      .optional()
      .describe('Left out: 1,000'),
    cursor: z.string().optional().describe('The `next` of the page before'),
    follow: z.stringbool().optional().describe(`Answers with events, as \`Accept: ${EVENTS}\` does`),
    position: position.optional().describe('Where the events start, unless `Last-Event-ID` says'),
  })
  .strict();
// A URL's path cannot hold a key that is empty, "." or "..".
const viewQuery = keyQuery.extend({ key: z.string().optional().describe('Only the records of this key') });

type Query = z.output<typeof viewQuery>;

const asksForPast = ({ since, until, order }: Query): boolean => (since ?? until ?? order) !== undefined;

export const viewRoutes: Routes = (app, context) => {
  const route = workflowRoutes(app, context);
  const answerInLines = lineStreams(app, EVENTS);

  const follow = async (views: WorkflowViews, view: string, query: Query, reply: FastifyReply): Promise<undefined> => {
    if (asksForPast(query) || (query.cursor ?? query.limit) !== undefined) {
      const hint = 'Read a page first, and give its "position" to follow on from it.';
      throw new ContraflowError('BAD_REQUEST', {
        message: 'Events take no since, until, order, limit or cursor',
        hint,
      });
    }
    const from = reply.request.headers['last-event-id'] || query.position;
    if (!position.optional().safeParse(from).success)
      throw new ContraflowError('BAD_REQUEST', 'Last-Event-ID is not the id of an event');
    const stopped = new AbortController();
    const options = { key: query.key, position: from === undefined ? from : Number(from), signal: stopped.signal };
    const updates = await views.follow(view, options);
    answerInLines(reply, () => stopped.abort());
    void sendEvents(reply.raw, updates);
  };

  const answer = async (
    views: WorkflowViews,
    view: string,
    query: Query,
    reply: FastifyReply,
  ): Promise<string | undefined> => {
    const { key, order, limit, cursor } = query;
    const [since, until] = [momentOf('since', query.since), momentOf('until', query.until)];
    const { method, headers } = reply.request;
    if (method === 'GET' && (query.follow ?? headers.accept?.includes(EVENTS)))
      return follow(views, view, query, reply);
    if (query.position !== undefined) throw new ContraflowError('BAD_REQUEST', '"position" needs follow=true');
    const page = await views.pageJson(view, asksForPast(query) ? 'past' : 'latest', {
      key,
      since,
      until,
      order,
      limit,
      cursor,
    });
    reply.type('application/json; charset=utf-8');
    return redactedJson(page);
  };

  route('GET', 'views', { summary: 'Lists the views' }, ({ views }) => ({ views: views.list() }));

  const all = { summary: "Gives each key's latest record, or the past of all keys, or follows them", query: viewQuery };
  route('GET', 'views/:view', all, ({ views }, { params, query, reply }) => answer(views, params.view, query, reply));

  const one = { summary: "Gives one key's latest record, or its past, or follows it", query: keyQuery };
  route('GET', 'views/:view/:key', one, async ({ views }, { params: { view, key }, query, reply }) => {
    const page = await answer(views, view, { ...query, key }, reply);
    if (!page || asksForPast(query)) return page;
    const [record] = (JSON.parse(page) as ViewPage).records;
    if (record) return JSON.stringify(record);
    throw new ContraflowError('NOT_FOUND', `The view "${view}" has no record of the key ${JSON.stringify(key)}`);
  });
};

/** It reads on only when the client has taken the last update, so a slow one costs no memory. */
async function sendEvents(response: ServerResponse, updates: AsyncIterable<ViewChanges>): Promise<void> {
  const isOpen = (): boolean => !response.writableEnded && !response.destroyed;
  const heartbeat = setInterval(
    () => isOpen() && response.writableLength === 0 && response.write(':\n\n'),
    HEARTBEAT_MS,
  );
  try {
    for await (const { changes, gap, position } of updates) {
      if (!isOpen()) break;
      const events = changes.map(
        (change) => `id: ${change.position}\ndata: ${redactedJson(JSON.stringify(change))}\n\n`,
      );
      if (gap) events.unshift('event: gap\ndata: {}\n\n');
      // An id alone is no event, but the client resumes from it.
      if (changes.at(-1)?.position !== position) events.push(`id: ${position}\n\n`);
      if (!response.write(events.join(''))) await drained(response);
    }
  } catch (error) {
    if (isOpen()) response.write(`event: failure\ndata: ${readableJson({ message: messageOf(error) })}\n\n`);
  } finally {
    clearInterval(heartbeat);
    response.end();
  }
}

function drained(response: ServerResponse): Promise<void> {
  return new Promise((resolve) => {
    const done = (): void => resolve(void response.off('drain', done).off('close', done));
    response.on('drain', done).on('close', done);
  });
}
