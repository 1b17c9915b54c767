import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { ContraflowError, messageOf, type Problem } from '../../base/errors.js';
import type { Environment } from '../../workflow/interpolate.js';
import type { Reference } from '../../workflow/outline.js';
import { type ParsedWorkflow, parseSpec, parseWorkflow } from '../../workflow/parse.js';
import type { WorkflowSpec } from '../../workflow/spec.js';
import { unknownBuiltIn } from '../modules/built-ins.js';
import { inlineFiles } from './inline-files.js';
import { embedProtoSchemas } from './load-proto.js';
import { matchingFiles, noMatch } from './matching-files.js';
import { unreadableFile } from './missing-file.js';

/** Reads and validates a workflow file, checks that what it names exists, and reads the files in its params. */
export async function loadWorkflow(file: string, env: Environment = process.env): Promise<ParsedWorkflow> {
  const bytes = await readFile(file).catch((cause: unknown) => {
    const problem = unreadableFile(file, 'the workflow file') ?? `${file} cannot be read: ${messageOf(cause)}`;
    throw new ContraflowError('WORKFLOW_INVALID', problem, { cause });
  });
  const parsed = parseWorkflow(bytes, { file, env, checkReference });
  await inlineFiles(parsed);
  await embedProtoSchemas(parsed);
  return parsed;
}

/** Checks a spec as `loadWorkflow` checks a file. Its code and its .proto files may have been compiled elsewhere. */
export async function loadSpec(given: WorkflowSpec): Promise<WorkflowSpec> {
  const spec = parseSpec(given, (reference) => {
    const [section, name] = reference.path;
    const isConnector = section === 'sources' || section === 'sinks';
    // Only the nodes of its site open the files of a pinned connector.
    const elsewhere = given.cluster && (section === 'cluster' || (isConnector && given[section][name].site));
    return (reference.kind === 'input' || reference.kind === 'tls') && !elsewhere
      ? checkReference(reference)
      : undefined;
  });
  const { bundle } = given.scheduling ?? {};
  if (bundle && spec.scheduling) spec.scheduling.bundle = bundle;
  await embedProtoSchemas({ spec }, given);
  return spec;
}

const ROLES = {
  module: 'the module',
  data: 'the data file',
  input: 'the source file',
  tls: 'the TLS file',
  proto: 'the .proto file',
};

function checkReference({ kind, target, path }: Reference): Problem | undefined {
  if (kind === 'output') return undefined;
  if (kind === 'use') return unknownBuiltIn(target);
  // Echoing it as a path would print a private key.
  if (kind === 'tls' && target.includes('-----BEGIN')) {
    return { message: 'a TLS setting takes the path of a PEM file, not its content', hint: 'Save it as a file.' };
  }
  // It may be a folder of certificates.
  if (path.at(-1) === 'ssl.ca.location' && existsSync(target)) return undefined;
  const matches = kind === 'input' ? matchingFiles(target) : undefined;
  if (matches?.isGlob) return matches.names.length > 0 ? undefined : noMatch(target);
  return unreadableFile(target, ROLES[kind]);
}
