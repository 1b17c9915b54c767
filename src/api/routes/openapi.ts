import { about } from '../about.js';
import type { Routes } from '../context.js';
import type { Route } from '../openapi.js';

export const openApiRoutes: Routes = (app) => {
  const routes: Route[] = [];
  app.addHook('onRoute', ({ method, url, config }) => {
    for (const one of [method].flat()) if (one !== 'HEAD') routes.push({ method: one, url, about: config?.about });
  });

  let document: string | undefined;
  app.get('/api/v1/openapi.json', about('Describes this API', { query: null }), async (_request, reply) => {
    document ??= JSON.stringify((await import('../openapi.js')).openApiDocument(routes));
    // As bytes, which the serializer of answers leaves alone.
    return reply.type('application/json').send(Buffer.from(document));
  });
};
