import { createReadStream } from 'node:fs';
import type { FastifyReply } from 'fastify';
import { ContraflowError } from '../../base/errors.js';
import { packageFile } from '../../base/machine.js';
import { about } from '../about.js';
import type { Routes } from '../context.js';
import { pageHeaders, tilesOf } from '../dashboard/page.js';

const TYPES = new Map([
  ['index.html', 'text/html'],
  ['app.js', 'text/javascript'],
  ['app.css', 'text/css'],
  ['icon.svg', 'image/svg+xml'],
]);

export const dashboardFileRoutes: Routes = (app) => {
  const headers = pageHeaders(tilesOf(process.env));
  const send = (reply: FastifyReply, file: string): FastifyReply => {
    if (!TYPES.has(file)) throw new ContraflowError('NOT_FOUND', `The dashboard has no file "${file}"`);
    const content = createReadStream(packageFile('dist', 'dashboard', file));
    return reply
      .headers(headers)
      .type(`${TYPES.get(file)}; charset=utf-8`)
      .send(content);
  };
  app.get('/', about('Gives the dashboard', { answers: 'text/html' }), (_request, reply) => send(reply, 'index.html'));
  app.get<{ Params: { file: string } }>(
    '/dashboard/:file',
    about('Gives a file of the dashboard', { answers: '*/*' }),
    (request, reply) => send(reply, request.params.file),
  );
};
