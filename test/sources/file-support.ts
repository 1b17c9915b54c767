import { join } from 'node:path';
import type { Block } from '../../src/connector/define.js';
import { parseWorkflow } from '../../src/workflow/parse.js';
import { createFileSource } from '../support/connectors.js';
import { scratch } from '../support/scratch.js';
import { context, decode, messagesOf } from './support.js';

export const workflowOf = (source: object, services = {}) =>
  JSON.stringify({
    sources: { in: { type: 'file', ...source } },
    services,
    sinks: { out: { from: Object.keys(services).at(-1) ?? 'in', type: 'file', path: 'out.ndjson' } },
  });

/** The spec of a file source as a workflow in the folder would give it. */
export function specOf(folder: string, source: object) {
  return parseWorkflow(Buffer.from(workflowOf(source)), { file: join(folder, 'workflow.yaml'), env: {} }).spec.sources
    .in;
}

/** Reads on from a block, as a start does whose journal ends with it. */
export async function blocksAfter(folder: string, source: object, last?: Block) {
  const blocks: Block[] = [];
  const reader = createFileSource(specOf(folder, source), { ...context, dataDir: folder });
  for await (const block of reader.read(last?.position, { note: last?.note })) blocks.push(block);
  return blocks;
}

export const decoded = (folder: string, source: object, blocks: Block[]) =>
  decode(specOf(folder, source), messagesOf(blocks));

/** What a source with only a `path` and these settings makes of one file. */
export async function readAs(path: string, content: string | Uint8Array, settings = {}) {
  const folder = scratch({ [path]: content });
  const source = { path, ...settings };
  return decoded(folder, source, await blocksAfter(folder, source));
}

export const plain = (blocks: Block[]) =>
  messagesOf(blocks).map(({ file, line, fault, payload }) => [file, line, fault, Buffer.from(payload).toString('hex')]);
