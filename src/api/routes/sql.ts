/** The route that runs a query on a workflow's live records, and streams its rows. */

import { pipeline } from 'node:stream/promises';
import * as z from 'zod';
import { ContraflowError, messageOf, type Problem } from '../../base/errors.js';
import type { LiveQuery, QueryCode, QueryFindings, TappedRecord } from '../../runtime/public/handles.js';
import { type ErrorBody, lineStreams, type Routes, readableJson, workflowRoutes } from '../route.js';
import { code } from './changes.js';

/** One line of the answer. An error is the last. */
export type SqlLine = TappedRecord | { warnings: Problem[] } | { findings: QueryFindings } | ErrorBody;

const { use: _, ...queryCode } = code;
const body = z
  .strictObject(queryCode)
  .refine(
    ({ sql, file, bundle }) => [sql, file, bundle].filter((given) => given !== undefined).length === 1,
    'give exactly one of "sql", "file" and "bundle"',
  );

// Not for a token that only reads: a query's functions are code, and any query takes a thread.
export const sqlRoutes: Routes = (app, context) => {
  const answerInLines = lineStreams(app);
  const about = { summary: 'Streams the rows of a query on live records', body, answers: 'application/x-ndjson' };
  workflowRoutes(app, context)('POST', 'sql', about, async (workflow, { body: { params, ...given }, reply }) => {
    const query = await workflow.sql(given as QueryCode, { params });
    answerInLines(reply, query.stop);
    // It fails only if the client has gone.
    await pipeline(textOf(query), reply.raw).catch(query.stop);
  });
};

async function* textOf(query: LiveQuery): AsyncIterable<string> {
  const text = (lines: SqlLine[]): string => lines.map((line) => `${readableJson(line)}\n`).join('');
  const { warnings } = query;
  if (warnings.length > 0) yield text([{ warnings }]);
  try {
    for await (const { records, findings } of query) yield text(findings ? [...records, { findings }] : records);
  } catch (error) {
    const { code, message, problems } =
      error instanceof ContraflowError ? error : new ContraflowError('INTERNAL', messageOf(error));
    yield text([{ error: { code, message, problems } }]);
  }
}
