/** The routes that stream what code gives: over the journal's history, or for a query on live records. */

import { pipeline } from 'node:stream/promises';
import type { FastifyReply } from 'fastify';
import * as z from 'zod';
import { ContraflowError, messageOf, type Problem } from '../../base/errors.js';
import type { LiveQuery, QueryCode, QueryFindings, TappedRecord } from '../../runtime/public/handles.js';
import type { Replay, ReplayedRecord, ReplayProgress, ReplaySummary } from '../../runtime/public/replay.js';
import { type ErrorBody, lineStreams, type Routes, readableJson, workflowRoutes } from '../route.js';
import { code, moment, optionalCode, past } from './changes.js';

/** One line of an answer. An error is the last. */
export type SqlLine = TappedRecord | { warnings: Problem[] } | { findings: QueryFindings } | ErrorBody;
export type ReplayLine =
  ReplayedRecord | { warnings: Problem[] } | { progress: ReplayProgress } | { summary: ReplaySummary } | ErrorBody;

const PROGRESS_MS = 250;
const NDJSON = 'application/x-ndjson';

const { use: _, ...queryCode } = code;
const sqlBody = z
  .strictObject({ ...queryCode, since: moment.optional(), until: moment.optional(), allowOutside: past.allowOutside })
  .refine(
    ({ sql, file, bundle }) => [sql, file, bundle].filter((given) => given !== undefined).length === 1,
    'give exactly one of "sql", "file" and "bundle"',
  )
  .refine(({ since, until }) => since !== undefined || until === undefined, '"until" needs "since"');
const replayBody = z.strictObject({
  ...code,
  ...past,
  since: moment,
  until: moment.optional(),
  diff: z.boolean().optional(),
  from: z.array(z.string()).optional(),
  tables: z.array(z.string()).optional(),
});

// Not for a token that only reads: these run code, and each takes a thread.
export const replayRoutes: Routes = (app, context) => {
  const [route, answerInLines] = [workflowRoutes(app, context), lineStreams(app)];
  const stream = async (
    reply: FastifyReply,
    { warnings, stop }: LiveQuery | Replay,
    text: AsyncIterable<string>,
  ): Promise<void> => {
    answerInLines(reply, stop);
    // It fails only if the client has gone.
    await pipeline(framed(warnings, text), reply.raw).catch(stop);
  };

  const ofSql = {
    summary: 'Streams the rows of a query on live records, or with "since" on history',
    body: sqlBody,
    answers: NDJSON,
  };
  route('POST', 'sql', ofSql, async (workflow, { body: { params, since, until, allowOutside, ...given }, reply }) => {
    if (since !== undefined) {
      const replay = await workflow.sql(given as QueryCode, { params, since, until, allowOutside });
      return stream(reply, replay, replayText(replay));
    }
    const query = await workflow.sql(given as QueryCode, { params });
    return stream(reply, query, queryText(query));
  });

  const ofReplay = { summary: 'Streams what a version gives over history', body: replayBody, answers: NDJSON };
  route('POST', 'services/:service/replay', ofReplay, async (workflow, { params, body, reply }) => {
    const replay = await workflow.replay(params.service, ...optionalCode(body));
    return stream(reply, replay, replayText(replay));
  });
};

const textOf = (lines: (SqlLine | ReplayLine)[]): string => lines.map((line) => `${readableJson(line)}\n`).join('');

async function* framed(warnings: Problem[], text: AsyncIterable<string>): AsyncIterable<string> {
  if (warnings.length > 0) yield textOf([{ warnings }]);
  try {
    yield* text;
  } catch (error) {
    const { code, message, problems } =
      error instanceof ContraflowError ? error : new ContraflowError('INTERNAL', messageOf(error));
    yield textOf([{ error: { code, message, problems } }]);
  }
}

async function* queryText(query: LiveQuery): AsyncIterable<string> {
  for await (const { records, findings } of query) yield textOf(findings ? [...records, { findings }] : records);
}

async function* replayText(replay: Replay): AsyncIterable<string> {
  let toldAt = -Infinity;
  for await (const { ndjson, progress, summary } of replay) {
    const tells = summary || performance.now() - toldAt >= PROGRESS_MS;
    if (tells) toldAt = performance.now();
    const text = ndjson + textOf([...(tells ? [{ progress }] : []), ...(summary ? [{ summary }] : [])]);
    if (text !== '') yield text;
  }
}
