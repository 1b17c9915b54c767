import { ContraflowError } from '../../base/errors.js';
import { about } from '../about.js';
import type { Routes } from '../context.js';

export const healthRoutes: Routes = (app, context) => {
  app.get('/healthz', about('Answers while the process is up'), async () => ({ ok: true }));

  app.get('/readyz', about('Answers 200 once every source is subscribed, else 503'), async () => {
    if (!context.runtime().status().ready) throw new ContraflowError('UNAVAILABLE', 'Not every source is subscribed');
    return { ready: true };
  });
};
