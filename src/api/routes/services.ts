import { isAbsolute } from 'node:path';
import { z } from 'zod';
import { ContraflowError } from '../../errors.js';
import type { ServiceCode } from '../../runtime/handles.js';
import type { Routes } from '../context.js';
import { chosenWorkflow, jsonBody } from '../request.js';

const problem = z.object({
  message: z.string(),
  place: z.object({ file: z.string(), line: z.number().optional(), column: z.number().optional() }).optional(),
  hint: z.string().optional(),
});

const deployBody = z.strictObject({
  file: z.string().refine(isAbsolute, "must be an absolute path on the runtime's machine").optional(),
  use: z.string().optional(),
  bundle: z.object({ file: z.string(), code: z.string(), map: z.string(), warnings: z.array(problem) }).optional(),
  params: z.record(z.string(), z.unknown()).optional(),
  resetState: z.boolean().optional(),
});

const REPLICAS = 'must be a whole number from 1, or "auto"';
const scaleBody = z.strictObject({ replicas: z.union([z.int().min(1, REPLICAS), z.literal('auto')], REPLICAS) });

type ServiceRoute = { Params: { service: string } };

export const serviceRoutes: Routes = (app, context) => {
  app.post<ServiceRoute>('/api/v1/services/:service/deploy', async (request) => {
    const { params, resetState, ...code } = await jsonBody(request, deployBody);
    if (Object.keys(code).length !== 1) {
      throw new ContraflowError('BAD_REQUEST', 'body: give exactly one of "file", "use" and "bundle"');
    }
    return chosenWorkflow(request, context).deploy(request.params.service, code as ServiceCode, { params, resetState });
  });

  app.post<ServiceRoute>('/api/v1/services/:service/scale', async (request) => {
    const { replicas } = await jsonBody(request, scaleBody);
    return chosenWorkflow(request, context).scale(request.params.service, replicas);
  });
};
