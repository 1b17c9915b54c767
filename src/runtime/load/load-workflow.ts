/** Loads a workflow: the file itself, the user's own connectors, and the files that its params name. */

import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { resolve } from 'node:path';
import { ContraflowError, messageOf, type Place, type Problem } from '../../base/errors.js';
import { readDataFile } from '../../formats/data-file.js';
import { isConnectorSection } from '../../workflow/connectors.js';
import type { Environment, WorkflowDocument } from '../../workflow/document.js';
import { isRecord } from '../../workflow/field-reader.js';
import { graphProblems, inputName, type SettingProblem } from '../../workflow/graph.js';
import { type FileParam, fileParams, graphOf, type Reference, writtenNodes } from '../../workflow/outline.js';
import {
  type ConnectorModules,
  moduleKey,
  ownNodes,
  type ParsedWorkflow,
  type ParseOptions,
  parseSpec,
  parseWorkflow,
  pathResolver,
  readWorkflowDocument,
} from '../../workflow/parse.js';
import { type ConnectorSpec, isQuery, type WorkflowSpec } from '../../workflow/spec.js';
import { readQuery } from '../modules/compile.js';
import { unknownBuiltIn, unreadableFile } from '../modules/find-file.js';
import { planQueries, type WrittenQuery } from '../modules/queries.js';
import { embedProtoSchemas } from './load-proto.js';
import { matchingFiles, noMatch } from './matching-files.js';

/** Reads and validates a workflow file, checks that what it names exists, and reads the files in its params. */
export function loadWorkflow(file: string, env: Environment = process.env): Promise<ParsedWorkflow> {
  return loadFile({ file, env, checkReference });
}

/** The same, but a connector that does not load is refused only later, when a stored plan can run in its place. */
export function loadWorkflowAtStart(file: string): Promise<ParsedWorkflow> {
  return loadFile({ file, env: process.env, checkReference, atStart: true });
}

async function loadFile(options: ParseOptions): Promise<ParsedWorkflow> {
  const { file } = options;
  const bytes = await readFile(file).catch((cause: unknown) => {
    const problem = unreadableFile(file, 'the workflow file') ?? `${file} cannot be read: ${messageOf(cause)}`;
    throw new ContraflowError('WORKFLOW_INVALID', problem, { cause });
  });
  const document = readWorkflowDocument(bytes, options);
  const modules = await loadConnectors(document.data, pathResolver(options));
  const parsed = parseWorkflow(document, { ...options, modules });
  await inlineFiles(parsed);
  await embedProtoSchemas(parsed);
  await checkQueries(parsed.spec, document)
    .catch(placedBy(parsed.placeOf))
    .catch((error) => {
      if (!options.atStart || !(error instanceof ContraflowError)) throw error;
      parsed.spec.unloaded = [...(parsed.spec.unloaded ?? []), ...error.problems];
    });
  return parsed;
}

/** Only here can a fault be shown at its line in the workflow file. It also finds what each query reads. */
async function checkQueries(spec: WorkflowSpec, document: WorkflowDocument): Promise<void> {
  const queries = new Map<string, WrittenQuery>();
  const listed = graphOf(writtenNodes(document.data)).services;
  for (const [name, { sql: text, module, functions }] of Object.entries(spec.services).filter(([, each]) =>
    isQuery(each),
  )) {
    const placeAt =
      text === undefined ? undefined : (at: number): Place => document.placeWithin(['services', name, 'sql'], text, at);
    const sql = module ? await readQuery(module) : text === undefined ? undefined : { text };
    queries.set(name, { sql, placeAt, hasFunctions: functions !== undefined });
  }
  if ((await planQueries(spec, queries)).size === 0) return;
  const unread = [...queries.keys()].flatMap((name) =>
    listed[name].from.flatMap((edge, at) => {
      if (spec.services[name].from.some((kept) => inputName(kept) === inputName(edge))) return [];
      const message = `the query of "${name}" does not read "${inputName(edge)}"`;
      return {
        path: ['services', name, 'from', at],
        message,
        hint: 'A query needs no "from", since it names its inputs.',
      };
    }),
  );
  const problems = [...unread, ...graphProblems(spec)];
  if (problems.length > 0) throw new ContraflowError('WORKFLOW_INVALID', problems.map(document.placed));
}

/** Checks a spec as `loadWorkflow` checks a file. Its code and its .proto files may have been compiled elsewhere. */
export async function loadSpec(given: WorkflowSpec): Promise<WorkflowSpec> {
  const modules = await loadConnectors(given, resolve, true);
  const checkLocal = (reference: Reference): Problem | undefined => {
    const [section, name] = reference.path;
    // Only the nodes of its site open the files of a pinned connector.
    const elsewhere =
      given.cluster && (section === 'cluster' || (isConnectorSection(section) && given[section]?.[name].site));
    return (reference.kind === 'input' || reference.kind === 'tls') && !elsewhere
      ? checkReference(reference)
      : undefined;
  };
  const spec = parseSpec(given, checkLocal, modules);
  const { bundle } = given.scheduling ?? {};
  if (bundle && spec.scheduling) spec.scheduling.bundle = bundle;
  await embedProtoSchemas({ spec }, given);
  return spec;
}

/** With `keepsCode`, a node that has its code already is not compiled again. */
async function loadConnectors(
  data: unknown,
  absolute: (path: string) => string,
  keepsCode = false,
): Promise<ConnectorModules> {
  const modules: ConnectorModules = new Map();
  for (const node of ownNodes(data)) {
    const { loadConnector } = await import('./load-connector.js');
    const { type, bundle } = node.keys as Partial<ConnectorSpec>;
    try {
      const compiled = keepsCode ? bundle : undefined;
      modules.set(moduleKey(node), await loadConnector(node.section, type as string, { absolute, compiled }));
    } catch (error) {
      modules.set(moduleKey(node), error instanceof ContraflowError ? error.problems : [{ message: messageOf(error) }]);
    }
  }
  return modules;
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

/** Replaces each `{ $file: PATH }` by the file's content. It becomes part of the plan, so a replay sees the same data. */
export async function inlineFiles({ spec, placeOf }: ParsedWorkflow): Promise<void> {
  const problems: Problem[] = [];
  for (const [name, service] of Object.entries(spec.services)) {
    for (const param of fileParams(service.params)) {
      const { path } = param;
      try {
        const content = await contentOf(param);
        const parent = path.slice(0, -1).reduce<object>((value, step) => Reflect.get(value, step), service);
        Reflect.set(parent, path[path.length - 1], content);
      } catch (error) {
        if (error instanceof ContraflowError) problems.push(...error.problems);
        else problems.push({ place: placeOf(['services', name, ...path, '$file']), message: messageOf(error) });
      }
    }
  }
  if (problems.length > 0) throw new ContraflowError('WORKFLOW_INVALID', problems);
}

async function contentOf({ holder: { $file, ...others }, path }: FileParam): Promise<unknown> {
  if (typeof $file !== 'string' || $file === '') throw new Error('$file takes a path, such as ./zones.geojson');
  const [other] = Object.keys(others);
  if (other !== undefined) throw new Error(`$file stands alone in its map, so "${other}" cannot be beside it`);
  const content = await readDataFile($file);
  if (path.length === 1 && !isRecord(content)) {
    throw new Error(`${$file} is not a map, so it cannot be all of the params; write params: { NAME: { $file: ... } }`);
  }
  return content;
}

/** For `catch`: throws the error again, with each fault of a setting at its place in the workflow file. */
export function placedBy(placeOf: ParsedWorkflow['placeOf'] | undefined): (error: unknown) => never {
  return (error) => {
    if (!placeOf || !(error instanceof ContraflowError)) throw error;
    const problems: SettingProblem[] = error.problems;
    if (!problems.some(({ setting }) => setting)) throw error;
    throw new ContraflowError(
      error.code,
      problems.map(({ setting, ...problem }) => (setting ? { ...problem, place: placeOf(setting) } : problem)),
    );
  };
}
