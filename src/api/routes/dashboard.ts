import * as z from 'zod';
import { builtInServices } from '../../runtime/modules/built-ins.js';
import { about } from '../about.js';
import { callerRoles } from '../auth.js';
import type { Routes } from '../context.js';
import { MapSampler } from '../dashboard/map-sampler.js';
import { tilesOf } from '../dashboard/page.js';
import { SAMPLE_MS, Samples } from '../dashboard/samples.js';
import type { MapUpdate, Overview, Settings } from '../dashboard/types.js';
import { chosenWorkflow, queryOf, workflowQuery } from '../request.js';

const HISTORY_SHOWN = 200;

const cursor = z.coerce.number().min(0).default(0);
const mapQuery = workflowQuery.extend({ after: cursor }).strict();
const overviewQuery = workflowQuery.extend({ after: cursor, changedAt: cursor }).strict();

export const dashboardRoutes: Routes = (app, context) => {
  const pasts = new Map<string, Samples>();
  const samplers = new Map<string, MapSampler>();

  const sample = (): void => {
    try {
      for (const status of context.runtime().status().workflows) {
        if (!pasts.has(status.name)) pasts.set(status.name, new Samples());
        pasts.get(status.name)?.add(status, Date.now());
      }
    } catch {
      // A runtime that is starting has no status. Any other fault shows on the routes, and must not end the process.
    }
  };
  let timer: NodeJS.Timeout | undefined;
  app.addHook('onListen', async () => {
    timer = setInterval(sample, SAMPLE_MS).unref();
  });
  app.addHook('preClose', async () => {
    clearInterval(timer);
    for (const sampler of samplers.values()) sampler.close();
  });

  app.get(
    '/api/v1/dashboard/settings',
    about("Gives the dashboard the token's kind and the runtime's settings", { query: null }),
    async (request): Promise<Settings> => ({
      role: callerRoles.get(request) ?? 'read',
      builtIns: builtInServices(),
      tiles: tilesOf(process.env),
    }),
  );

  app.get(
    '/api/v1/dashboard/overview',
    about('Gives the dashboard status, samples and history', { query: overviewQuery }),
    async (request): Promise<Overview> => {
      const { workflow: name, after, changedAt } = queryOf(request, overviewQuery);
      const { workflows } = context.runtime().status();
      const workflow = context.runtime().workflow(name ?? workflows[0].name);
      const [newest] = await workflow.history({ limit: 1 });
      const history = newest?.at === changedAt ? undefined : await workflow.history({ limit: HISTORY_SHOWN });
      const past = pasts.get(workflow.name);
      return {
        workflows: workflows.map(({ name, state }) => ({ name, state })),
        status: workflows.find((status) => status.name === workflow.name) ?? workflow.status(),
        graph: workflow.graph(),
        outRates: past?.outRates ?? {},
        samples: past?.after(after) ?? [],
        history,
      };
    },
  );

  app.get(
    '/api/v1/dashboard/map',
    about('Gives the dashboard sampled vehicles, cells and alerts', { query: mapQuery }),
    async (request): Promise<MapUpdate> => {
      const { after } = queryOf(request, mapQuery);
      const workflow = chosenWorkflow(request, context);
      const sampler = samplers.get(workflow.name) ?? new MapSampler(workflow, () => samplers.delete(workflow.name));
      samplers.set(workflow.name, sampler);
      return sampler.read(after);
    },
  );
};
