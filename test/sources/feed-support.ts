import { join } from 'node:path';
import { testWorkflow } from '../../src/testing/workflow-driver.js';
import { parseWorkflow } from '../../src/workflow/parse.js';
import { scratch } from '../support/scratch.js';
import { decode } from './support.js';

export const NOON = Date.UTC(2026, 0, 1, 12);
export const workflowOf = (source: string) =>
  `sources:\n  in: { ${source} }\nsinks:\n  out: { type: stdout, from: in }\n`;
export const sourceOf = (source: string) => parseWorkflow(workflowOf(source), { file: '/w.yaml' }).spec.sources.in;

/** Decodes payloads with a source written as in a workflow file. */
export function read(source: string, topic: string, ...payloads: unknown[]) {
  const encode = (payload) => (payload instanceof Uint8Array ? payload : JSON.stringify(payload));
  const result = decode(
    sourceOf(source),
    payloads.map((payload) => ({ topic, payload: encode(payload) })),
  );
  return { ...result, errors: result.dead.map(({ reason }) => reason) };
}

export function drive(source: string, files = {}) {
  return testWorkflow(join(scratch({ 'workflow.yaml': workflowOf(source), ...files }), 'workflow.yaml'));
}
