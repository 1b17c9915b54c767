import type { ServerResponse } from 'node:http';
import * as z from 'zod';
import { about } from '../about.js';
import type { Routes } from '../context.js';
import { chosenWorkflow, queryOf, workflowQuery } from '../request.js';
import { TapStream } from '../tap-stream.js';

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
    const stop = chosenWorkflow(request, context).tap(request.params.node, (records, missed) =>
      stream.write(records, missed),
    );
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
