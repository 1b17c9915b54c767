import type { z } from 'zod';
import { ContraflowError } from '../../base/errors.js';
import { noteSecrets, noteVariables } from '../../base/redaction.js';
import type { WorkflowHandle } from '../../runtime/public/handles.js';
import { about } from '../about.js';
import {
  applyBody,
  deployBody,
  insertBody,
  promoteBody,
  removeBody,
  scaleBody,
  shadowBody,
  splitCode,
  versionBody,
} from '../change-bodies.js';
import type { Routes } from '../context.js';
import { chosenWorkflow, jsonBody, workflowName } from '../request.js';

const SUMMARIES = {
  deploy: 'Swaps a service for the code in "file", "use" or "bundle"',
  shadow: 'Runs a version beside the live one, and reports how they differ',
  insert: 'Adds a service with the code in "file", "use" or "bundle"',
  promote: 'Deploys the version whose shadow gave the id in "shadow"',
  rollback: 'Returns a service to its previous version',
  remove: 'Removes a service',
  scale: "Sets the size of a service's pool",
};

export const changeRoutes: Routes = (app, context) => {
  const verb = <Body>(
    name: keyof typeof SUMMARIES,
    schema: z.ZodType<Body>,
    act: (workflow: WorkflowHandle, service: string, body: Body) => Promise<unknown>,
  ): void => {
    const described = about(SUMMARIES[name], { body: schema });
    app.post<{ Params: { service: string } }>(`/api/v1/services/:service/${name}`, described, async (request) => {
      const body = await jsonBody(request, schema);
      return act(chosenWorkflow(request, context), request.params.service, body);
    });
  };
  verb('deploy', deployBody, (workflow, service, body) => {
    const onlyParams = body.params && (body.file ?? body.use ?? body.bundle) === undefined;
    return onlyParams ? workflow.deploy(service, undefined, body) : workflow.deploy(service, ...splitCode(body));
  });
  verb('shadow', shadowBody, (workflow, service, body) => workflow.shadow(service, ...splitCode(body)));
  verb('insert', insertBody, (workflow, service, body) => workflow.insert(service, ...splitCode(body)));
  verb('promote', promoteBody, (workflow, service, body) => workflow.promote(service, body));
  verb('rollback', versionBody, (workflow, service, body) => workflow.rollback(service, body));
  verb('remove', removeBody, (workflow, service, body) => workflow.remove(service, body));
  verb('scale', scaleBody, (workflow, service, { replicas, ...rest }) => workflow.scale(service, replicas, rest));

  app.post('/api/v1/apply', about('Makes a workflow match a file or a spec', { body: applyBody }), async (request) => {
    const { file, spec, bundles, secrets = [], variables = [], ...options } = await jsonBody(request, applyBody);
    noteSecrets(secrets);
    noteVariables(variables);
    if (file && !spec && !bundles) return chosenWorkflow(request, context).apply({ file }, options);
    if (file || !spec) throw new ContraflowError('BAD_REQUEST', 'body: give either "file", or "spec" and "bundles"');
    const workflow = context.runtime().workflow(workflowName(request) ?? spec.name);
    return workflow.apply({ spec, bundles }, options);
  });
};
