import { ContraflowError } from '../../errors.js';
import type { Routes } from '../context.js';

export const healthRoutes: Routes = (app, context) => {
  app.get('/healthz', async () => ({ ok: true }));

  app.get('/readyz', async () => {
    if (!context.runtime().status().ready) throw new ContraflowError('UNAVAILABLE', 'Not every source is subscribed');
    return { ready: true };
  });
};
