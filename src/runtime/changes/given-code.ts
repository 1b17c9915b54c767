/** Turns what a command was given into code and settings that a blueprint can hold. */

import { dirname, resolve } from 'node:path';
import { ContraflowError, type Problem } from '../../base/errors.js';
import { KEY_GROUPS } from '../../base/key-groups.js';
import type { Code } from '../../workflow/edits.js';
import type { Plan } from '../../workflow/plan.js';
import { edges } from '../../workflow/schema/nodes.js';
import { problemOfIssue } from '../../workflow/schema/values.js';
import { writtenEdges } from '../../workflow/schema/workflow.js';
import { type EdgeSpec, isQuery, type ReplicaRange, type WorkflowSpec } from '../../workflow/spec.js';
import { named } from '../../workflow/suggest.js';
import { loadSpec, loadWorkflow } from '../load/load-workflow.js';
import type { Bundle, BundleStore, CompiledCode } from '../modules/bundle.js';
import { compileService } from '../modules/compile.js';
import type { ServiceCode, WorkflowCode } from '../public/changes.js';

export async function compileCode(code: ServiceCode): Promise<CompiledCode> {
  const bundle =
    'bundle' in code ? code.bundle : await compileService({ ...code, module: 'file' in code ? code.file : undefined });
  const { file, sql } = bundle;
  const functions = bundle.code === '' ? undefined : file;
  if ('use' in code) return { bundle, origin: { use: code.use, ...(code.functions && { functions }) } };
  if (!sql) return { bundle, origin: { module: file } };
  return { bundle, origin: { ...(sql.file ? { module: sql.file } : { sql: sql.text }), functions } };
}

/** A query that brings no functions keeps those of the running one. */
export async function withFunctions(
  code: CompiledCode,
  service: string,
  { spec, deployments }: Plan,
  store: BundleStore,
): Promise<CompiledCode> {
  const { functions } = named('service', service, spec.services);
  if (functions === undefined || code.origin.functions || !isQuery(code.origin)) return code;
  const { sql, query, ...compiled } = await store.get(deployments[service].bundle);
  return { bundle: { ...compiled, sql: code.bundle.sql }, origin: { ...code.origin, functions } };
}

export function rangeOf(replicas: number | ReplicaRange | 'auto' | undefined): ReplicaRange | undefined {
  if (replicas === undefined || replicas === 'auto') return undefined;
  const { min, max } = typeof replicas === 'object' ? replicas : { min: replicas, max: replicas };
  if (Number.isInteger(min) && Number.isInteger(max) && min >= 1 && min <= max && max <= KEY_GROUPS)
    return { min, max };
  const given = typeof replicas === 'object' ? `${min} to ${max}` : replicas;
  throw new ContraflowError('BAD_REQUEST', `replicas must be "auto" or from 1 to ${KEY_GROUPS}, not ${given}`);
}

/** What is given replaces the param of that name, whole, and `null` unsets it. */
export function mergeParams(running: Code['params'], given: Code['params'] = {}): Code['params'] {
  const set = Object.entries(given).filter(([, value]) => value !== undefined);
  const merged = Object.entries({ ...running, ...Object.fromEntries(set) });
  return Object.fromEntries(merged.filter(([name]) => given[name] !== null));
}

export function edgesOf(from: (string | EdgeSpec)[]): EdgeSpec[] {
  if (from.length === 0) throw new ContraflowError('BAD_REQUEST', 'a service needs at least one input');
  const { data, error } = edges.safeParse(writtenEdges(from));
  if (data) return data;
  const problems = error.issues.map((issue) => problemOfIssue({ ...issue, path: ['from', ...issue.path] }, 'from'));
  throw new ContraflowError('BAD_REQUEST', problems);
}

interface ReadWorkflow {
  spec: WorkflowSpec;
  bundles?: Record<string, Bundle>;
  folder?: string;
  warnings: Problem[];
}

export async function readWorkflow(code: WorkflowCode): Promise<ReadWorkflow> {
  if ('spec' in code) return { spec: await loadSpec(code.spec), bundles: code.bundles, warnings: [] };
  const { spec, warnings } = await loadWorkflow(code.file);
  return { spec, warnings, folder: dirname(resolve(code.file)) };
}
