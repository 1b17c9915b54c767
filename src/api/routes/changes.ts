/** The routes that change a workflow, and the bodies that they accept. */

import { isAbsolute } from 'node:path';
import type { FastifyReply } from 'fastify';
import * as z from 'zod';
import { ContraflowError } from '../../base/errors.js';
import { noteSecrets, noteVariables } from '../../base/redaction.js';
import type { ServiceCode } from '../../runtime/public/changes.js';
import type { WorkflowHandle } from '../../runtime/public/handles.js';
import { edges, MAX_REPLICAS } from '../../workflow/schema/nodes.js';
import { choose, type Schema } from '../../workflow/schema/values.js';
import { writtenEdges } from '../../workflow/schema/workflow.js';
import { isSqlFile, type WorkflowSpec } from '../../workflow/spec.js';
import { about, jsonBody, type Routes, workflowName, workflowRoutes } from '../route.js';

export const problem = z.object({
  message: z.string(),
  place: z.object({ file: z.string(), line: z.number().optional(), column: z.number().optional() }).optional(),
  hint: z.string().optional(),
});
const bundle = z.object({
  file: z.string(),
  code: z.string(),
  map: z.string(),
  warnings: z.array(problem),
  sql: z.object({ text: z.string(), file: z.string().optional() }).optional(),
});
const file = z.string().refine(isAbsolute, "must be an absolute path on the runtime's machine");
const params = z.record(z.string(), z.unknown());
const flag = z.boolean().optional();
const windows = z.enum(['flush', 'discard']).optional();

const change = { dryRun: flag, ifRevision: z.int().min(0).optional(), ifDigest: z.string().optional() };
export const code = {
  file: file.optional(),
  use: z.string().optional(),
  sql: z.string().optional(),
  functions: file.optional(),
  bundle: bundle.optional(),
  params: params.optional(),
};

export const moment = z.union([z.string(), z.number()], 'must be a duration such as "6h", or a time');
export const past = { since: moment.optional(), keepState: flag, allowOutside: flag };
const { keepState: _, ...inserted } = { ...past, emitPast: flag };

const REPLICAS = `must be a whole number from 1 to ${MAX_REPLICAS}`;
const count = z.int(REPLICAS).min(1, REPLICAS).max(MAX_REPLICAS, REPLICAS);
const range = z
  .strictObject({ min: count, max: count })
  .refine(({ min, max }) => min <= max, 'has a min above its max');

/** The outline of a loaded workflow. The runtime checks the rest, as it checks a file. */
const nodes = z.record(z.string(), z.looseObject({}));
const spec = z.looseObject({
  name: z.string(),
  scheduling: z.looseObject({ bundle: bundle.omit({ warnings: true }).optional() }).optional(),
  sources: nodes,
}) as unknown as Schema<WorkflowSpec>;

const deployBody = z.strictObject({ ...change, ...code, ...past, emitPast: flag, trial: flag, resetState: flag });
const TIMER_LIMIT_MS = 2 ** 31;
const shadowBody = z.strictObject({ ...code, durationMs: z.number().positive().lt(TIMER_LIMIT_MS) });
const versionBody = z.strictObject({ ...change, resetState: flag });
const promoteBody = versionBody.extend({ shadow: z.string().optional() });
const removeBody = z.strictObject({ ...change, subtree: flag, bypass: flag, windows });
const scaleBody = z.strictObject({
  ...change,
  replicas: z.union([count, z.literal('auto')], `${REPLICAS}, or "auto"`),
});
const insertBody = z
  .strictObject({
    ...change,
    ...code,
    ...inserted,
    trial: flag,
    from: z.preprocess(writtenEdges, edges).optional(),
    before: z.array(z.string()).optional(),
    to: z.array(z.string()).optional(),
    tables: z.array(z.string()).optional(),
    replicas: choose<z.output<typeof range> | number>([count, range], (input) =>
      typeof input === 'object' ? range : count,
    ).optional(),
  })
  .refine(
    // A query names its own inputs.
    ({ from, sql, bundle, file }) => from ?? sql ?? bundle?.sql ?? isSqlFile(file),
    { path: ['from'], message: 'is missing' },
  );
const applyBody = z.strictObject({
  ...change,
  file: file.optional(),
  spec: spec.optional(),
  bundles: z.record(z.string(), bundle).optional(),
  secrets: z.array(z.string()).optional(),
  variables: z.array(z.string()).optional(),
  trial: flag,
  resetState: z.array(z.string()).optional(),
  windows,
});

const SUMMARIES = {
  deploy: 'Swaps a service for the code in "file", "use", "sql" or "bundle"',
  shadow: 'Runs a version beside the live one, and reports how they differ',
  insert: 'Adds a service with the code in "file", "use", "sql" or "bundle"',
  promote: 'Deploys the version whose shadow gave the id in "shadow"',
  rollback: 'Returns a service to its previous version',
  remove: 'Removes a service',
  scale: "Sets the size of a service's pool",
};

export const changeRoutes: Routes = (app, context) => {
  const route = workflowRoutes(app, context);
  const verb = <Body>(
    name: keyof typeof SUMMARIES,
    schema: z.ZodType<Body>,
    act: (workflow: WorkflowHandle, service: string, body: Body, signal: AbortSignal) => Promise<unknown>,
  ): void =>
    route('POST', `services/:service/${name}`, { summary: SUMMARIES[name], body: schema }, (workflow, request) =>
      act(workflow, request.params.service, request.body, untilClosed(request.reply)),
    );
  verb('deploy', deployBody, (workflow, service, body, signal) => {
    const split = (body.params ?? body.since) === undefined ? splitCode : optionalCode;
    return workflow.deploy(service, ...split({ ...body, signal }));
  });
  verb('shadow', shadowBody, (workflow, service, body) => workflow.shadow(service, ...splitCode(body)));
  verb('insert', insertBody, (workflow, service, body, signal) =>
    workflow.insert(service, ...splitCode({ ...body, signal })),
  );
  verb('promote', promoteBody, (workflow, service, body) => workflow.promote(service, body));
  verb('rollback', versionBody, (workflow, service, body) => workflow.rollback(service, body));
  verb('remove', removeBody, (workflow, service, body) => workflow.remove(service, body));
  verb('scale', scaleBody, (workflow, service, { replicas, ...rest }) => workflow.scale(service, replicas, rest));

  app.post('/api/v1/apply', about('Makes a workflow match a file or a spec', { body: applyBody }), async (request) => {
    const { file, spec, bundles, secrets = [], variables = [], ...options } = await jsonBody(request, applyBody);
    noteSecrets(secrets);
    noteVariables(variables);
    if (file && !spec && !bundles) return context.runtime().workflow(workflowName(request)).apply({ file }, options);
    if (file || !spec) throw new ContraflowError('BAD_REQUEST', 'body: give either "file", or "spec" and "bundles"');
    const workflow = context.runtime().workflow(workflowName(request) ?? spec.name);
    return workflow.apply({ spec, bundles }, options);
  });
};

type CodeFields = Partial<Record<'file' | 'use' | 'sql' | 'functions' | 'bundle', unknown>>;

/** A backfill is given up when its client goes. */
function untilClosed({ raw }: FastifyReply): AbortSignal {
  const closing = new AbortController();
  raw.once('close', () => closing.abort());
  return closing.signal;
}

/** With no code, the running code is meant. */
export function optionalCode<Body extends CodeFields>(
  body: Body,
): [ServiceCode | undefined, Omit<Body, keyof CodeFields>] {
  return (body.file ?? body.use ?? body.sql ?? body.bundle) === undefined ? [undefined, body] : splitCode(body);
}

/** Splits a body into the service's code and the options. */
function splitCode<Body extends CodeFields>(body: Body): [ServiceCode, Omit<Body, keyof CodeFields>] {
  const { file, use, sql, functions, bundle, ...options } = body;
  const given = Object.entries({ file, use, sql, bundle }).filter(([, value]) => value !== undefined);
  if (given.length !== 1) {
    throw new ContraflowError('BAD_REQUEST', 'body: give exactly one of "file", "use", "sql" and "bundle"');
  }
  return [{ ...Object.fromEntries(given), functions } as ServiceCode, options];
}
