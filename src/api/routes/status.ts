import type { RuntimeStatus } from '../../runtime/public/handles.js';
import { prometheusText } from '../../telemetry/prometheus.js';
import { about } from '../about.js';
import type { Routes } from '../context.js';
import { workflowName } from '../request.js';

export const statusRoutes: Routes = (app, context) => {
  app.get(
    '/api/v1/status',
    about('Gives rates, counts, versions and replicas'),
    async (request): Promise<RuntimeStatus> => {
      const name = workflowName(request);
      if (name === undefined) return context.runtime().status();
      const workflow = context.runtime().workflow(name).status();
      return { ready: workflow.ready, workflows: [workflow] };
    },
  );

  app.get<{ Params: { name: string } }>(
    '/api/v1/workflows/:name/model',
    about('Gives what the scheduler sees', { query: null }),
    async (request) => context.runtime().workflow(request.params.name).model(),
  );

  app.get('/metrics', about('Gives metrics for Prometheus', { answers: 'text/plain' }), async (_request, reply) => {
    const text = prometheusText(context.runtime().status());
    return reply.type('text/plain; version=0.0.4; charset=utf-8').send(text);
  });
};
