/** The route that streams the records which leave a node, as NDJSON. */

import type { ServerResponse } from 'node:http';
import type { Writable } from 'node:stream';
import * as z from 'zod';
import type { TappedRecord } from '../../runtime/public/handles.js';
import { readableJson } from '../readable-json.js';
import { about, queryOf, type Routes, workflowName, workflowQuery } from '../route.js';

const condition = z.string().regex(/^[^=]+=/, 'must be written field=value');
const tapQuery = workflowQuery
  .extend({
    count: z.coerce.number().int().min(1).optional(),
    where: z.preprocess((given) => [given].flat(), z.array(condition)).default([]),
  })
  .strict();

const options = {
  ...about('Streams the records that leave a node', { query: tapQuery, answers: 'application/x-ndjson' }),
  exposeHeadRoute: false,
};

const KEEP_ALIVE_MS = 15_000;

export const tapRoutes: Routes = (app, context) => {
  const open = new Set<ServerResponse>();
  app.addHook('preClose', async () => {
    for (const response of open) {
      response.end();
      // What its client has not taken would hold up the stop.
      if (response.writableLength > 0) response.destroy();
    }
  });

  app.get<{ Params: { node: string } }>('/api/v1/nodes/:node/tap', options, (request, reply) => {
    const response = reply.raw;
    const stream = new TapStream(response, queryOf(request, tapQuery));
    const workflow = context.runtime().workflow(workflowName(request));
    const stop = workflow.tap(request.params.node, (records, missed) => stream.write(records, missed));
    open.add(response);
    response.on('close', () => {
      open.delete(response);
      stop();
    });
    // A client that vanishes while the node is quiet would otherwise keep its tap for good.
    request.socket.setKeepAlive(true, KEEP_ALIVE_MS);
    reply.hijack();
    response.writeHead(200, {
      'content-type': 'application/x-ndjson',
      'cache-control': 'no-store',
      connection: 'close',
    });
    response.flushHeaders();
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

/** Compares as text, so that `vehicle=42` finds both the number and the string. A field may be a dotted path. */
function fieldTest(condition: string): (value: unknown) => boolean {
  const at = condition.indexOf('=');
  const [field, wanted] = [condition.slice(0, at), condition.slice(at + 1)];
  const path = field.split('.');
  const child = (value: unknown, key: string): unknown => (value as Record<string, unknown> | undefined)?.[key];
  return (value) => {
    const found = child(value, field) ?? path.reduce(child, value);
    return (found === null || typeof found !== 'object') && found !== undefined && String(found) === wanted;
  };
}
