import { about } from '../about.js';
import type { Routes } from '../context.js';
import { chosenWorkflow } from '../request.js';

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
