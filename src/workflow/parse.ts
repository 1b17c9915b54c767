/** Checks a workflow, whether a file or a program wrote it, and gives its spec or all of its faults at once. */

import { basename, dirname, extname, resolve } from 'node:path';
import { decodeText } from '../base/encoding.js';
import { ContraflowError, messageOf, type Place, type Problem } from '../base/errors.js';
import { noteSecrets, noteVariables } from '../base/redaction.js';
import { type ConnectorSection, DERIVED_KEYS, isOwnType, ownSettingsOf } from './connectors.js';
import { type Environment, WorkflowDocument } from './document.js';
import { isRecord } from './field-reader.js';
import { graphProblems, type Path, type PathProblem, readersOf } from './graph.js';
import {
  clientIdClashes,
  fileClashes,
  graphOf,
  kafkaWithoutBrokers,
  type Reference,
  resolveReferences,
  type WrittenNode,
  writtenNodes,
} from './outline.js';
import { providerProblems, siteProblems } from './scheduling.js';
import { problemOfIssue } from './schema/values.js';
import { asWritten, openBrokerProblem, plainBrokerWarning, workflowSchema } from './schema/workflow.js';
import { secretsOf } from './secrets.js';
import type { ConnectorBundle, SinkTraits, SourceTraits, WorkflowSpec } from './spec.js';

export interface ParsedWorkflow {
  spec: WorkflowSpec;
  warnings: Problem[];
  /** Where the key or list item at `path` was written; if it was not, the nearest one around it. */
  placeOf(path: Path): Place;
}

export interface ParseOptions {
  /** Named in problems. Paths in the workflow are relative to it. */
  file: string;
  env?: Environment;
  /** Lets a caller that can see the disk add what is missing there to the other problems. */
  checkReference?: (reference: Reference) => Problem | undefined;
  /** The user's own connectors that the workflow names, loaded. */
  modules?: ConnectorModules;
  /** If modules that did not load are the only faults, they go into the spec's `unloaded` and are not thrown. */
  atStart?: boolean;
}

/** The first step of `parseWorkflow`, for a caller that must see which modules to load. */
export function readWorkflowDocument(text: string | Uint8Array, { file, env = {} }: ParseOptions): WorkflowDocument {
  const document = new WorkflowDocument(typeof text === 'string' ? text : decodeText(text), file, env);
  noteSecrets([...document.secrets, ...secretsOf(document.data)]);
  return document;
}

/** Gives the function that makes a path in the workflow absolute. */
export function pathResolver({ file, env = {} }: ParseOptions): (path: string) => string {
  return (path) => (/^~[/\\]/.test(path) && env.HOME ? resolve(env.HOME, path.slice(2)) : resolve(dirname(file), path));
}

/** Reads a YAML or JSON workflow. Throws WORKFLOW_INVALID with all that is wrong, in the order of the file. */
export function parseWorkflow(text: string | Uint8Array | WorkflowDocument, options: ParseOptions): ParsedWorkflow {
  const { file, checkReference, modules, atStart } = options;
  const document = text instanceof WorkflowDocument ? text : readWorkflowDocument(text, options);
  const own = new OwnConnectors(document.data, modules);
  document.applyTraits();
  noteSecrets(document.secrets);
  noteVariables(document.variables);
  const { placed } = document;

  const origin = { name: nameOfFile(file), file, absolute: pathResolver(options), checkReference };
  const { spec, stages } = validate(document.data, own, origin);
  const problems = [...document.problems, ...firstOfEachValue([document.unreadable, ...stages])];
  const inOrder = problems.map(placed).sort(byPlace);
  const isFatal = (problem: PathProblem): boolean => !atStart || !own.unloaded.includes(problem);
  if (!spec || problems.some(isFatal)) throw new ContraflowError('WORKFLOW_INVALID', inOrder);
  if (inOrder.length > 0) spec.unloaded = inOrder;

  return {
    spec,
    // Loading has yet to find what the queries read.
    get warnings(): Problem[] {
      return [...atBroker(plainBrokerWarning(spec.broker)), ...unreadWarnings(spec)].map(placed);
    },
    placeOf: (path) => document.placeOf(path),
  };
}

function unreadWarnings(spec: WorkflowSpec): PathProblem[] {
  const unread = Object.keys(spec.sources).filter((name) => readersOf(spec, name).length === 0);
  const looked = Object.values(spec.services).flatMap(({ tables = [] }) => tables);
  const unused = Object.keys(spec.tables ?? {}).filter((name) => !looked.includes(name));
  return [
    ...unread.map((name) => ({
      path: ['sources', name],
      message: `nothing reads the source "${name}"`,
      hint: 'Name it in the "from" of a service or sink.',
    })),
    ...unused.map((name) => ({
      path: ['tables', name],
      message: `nothing reads the table "${name}"`,
      hint: `Give a service "tables: [${name}]".`,
    })),
  ];
}

/** Checks a spec that a program made by the rules for a file, and gives it with its defaults filled in. */
export function parseSpec(
  given: unknown,
  checkReference?: ParseOptions['checkReference'],
  modules?: ConnectorModules,
): WorkflowSpec {
  const data = asWritten(given);
  const own = new OwnConnectors(data, modules);
  noteSecrets([
    ...secretsOf(given),
    ...ownNodes(data).flatMap(({ section, name, keys }) => [...secretsOf(keys, [section, name])]),
  ]);
  const { spec, stages } = validate(data, own, { name: 'workflow', absolute: resolve, checkReference });
  const problems = firstOfEachValue(stages).map(({ path: _, ...problem }) => problem);
  if (!spec || problems.length > 0) throw new ContraflowError('WORKFLOW_INVALID', problems);
  return spec;
}

interface Origin extends Partial<Pick<ParseOptions, 'file' | 'checkReference'>> {
  /** For a workflow that gives none. */
  name: string;
  absolute(path: string): string;
}

/** Gives the faults of single values, then those between values. The spec is sound only if there are none. */
function validate(data: unknown, own: OwnConnectors, origin: Origin): { spec?: WorkflowSpec; stages: PathProblem[][] } {
  const nodes = writtenNodes(data);
  const graph = graphOf(nodes);
  const references = resolveReferences(data, nodes, origin.absolute);
  const ofOwn = own.readSettings();
  const result = workflowSchema().safeParse(data ?? {});
  const ofValues = (result.error?.issues ?? []).map((issue) => problemOfIssue(issue, 'a workflow'));
  const ofRelations = [
    ...atBroker(result.data && openBrokerProblem(result.data.broker)),
    ...graphProblems(graph),
    ...(result.data ? [...siteProblems(result.data), ...providerProblems(result.data)] : []),
    ...fileClashes(references, origin.file ? resolve(origin.file) : ''),
    ...clientIdClashes(nodes),
    ...kafkaWithoutBrokers(nodes, isRecord(data) && Boolean(data.cluster)),
    ...references.flatMap((reference) => {
      const problem = origin.checkReference?.(reference);
      return problem ? [{ ...problem, path: reference.path }] : [];
    }),
  ];
  const stages = [ofOwn, ofValues, ofRelations];
  if (!result.success) return { stages };
  const { name = origin.name, cluster, ...sections } = result.data;
  const withPrefix = cluster && { cluster: { ...cluster, prefix: cluster.prefix ?? `contraflow.${name}` } };
  const spec = { name, ...sections, ...withPrefix };
  return { spec, stages: [...stages, own.check(spec)] };
}

function atBroker(problem: Problem | undefined): PathProblem[] {
  return problem ? [{ ...problem, path: ['broker', 'host'] }] : [];
}

/** Each stage of checking keeps quiet about the values that an earlier one refused. */
function firstOfEachValue(stages: PathProblem[][]): PathProblem[] {
  const valueAt = ({ path }: PathProblem): string => (path.at(-1) === 0 ? path.slice(0, -1) : path).join('\0');
  const refused = new Set<string>();
  return stages.flatMap((stage) => {
    // A node's name and its keys have one path, and either may be at fault.
    const fresh = stage.filter((problem) => problem.path.length === 2 || !refused.has(valueAt(problem)));
    for (const problem of fresh) refused.add(valueAt(problem));
    return fresh;
  });
}

function byPlace({ place: a }: Problem, { place: b }: Problem): number {
  return (a?.line ?? 0) - (b?.line ?? 0) || (a?.column ?? 0) - (b?.column ?? 0);
}

function nameOfFile(file: string): string {
  const letters = basename(file, extname(file))
    .normalize('NFD')
    .replace(/(?<=[a-z])\p{M}+/giu, '')
    .normalize();
  return (
    letters
      .replace(/[^\p{L}\p{M}\p{N}_-]+/gu, '-')
      .replace(/^[-_]+|-+$/g, '')
      .slice(0, 100) || 'workflow'
  );
}

/** What checking a workflow needs of a loaded connector. */
export interface ConnectorModule {
  /** As the spec has it: a path is absolute. */
  type: string;
  traits: SourceTraits & SinkTraits;
  bundle: ConnectorBundle;
  /** Each fault's path starts at the node, and its message follows the name of the setting. */
  readSettings(written: Record<string, unknown>): { settings: Record<string, unknown>; faults: PathProblem[] };
  check(settings: Record<string, unknown>, workflow: WorkflowSpec, path: Path): void;
}

/** By `moduleKey`: each module, or why it did not load. */
export type ConnectorModules = Map<string, ConnectorModule | Problem[]>;

interface OwnNode extends WrittenNode {
  section: ConnectorSection;
}

export function moduleKey({ section, name }: WrittenNode): string {
  return `${section}.${name}`;
}

/** The connectors whose type is a path or a package. */
export function ownNodes(data: unknown): OwnNode[] {
  return writtenNodes(data).filter(
    (node): node is OwnNode => node.section !== 'services' && isOwnType(node.section, node.keys.type),
  );
}

/**
 * Checks a user's own connectors. Their modules are loaded beforehand, since that takes I/O. Their settings stay in
 * the spec as they were written, and are read again each time that one opens.
 */
class OwnConnectors {
  /** The faults of the modules that did not load. */
  readonly unloaded: PathProblem[] = [];
  private readonly problems: PathProblem[] = [];
  private readonly loaded: { node: OwnNode; module: ConnectorModule; settings?: Record<string, unknown> }[] = [];

  /** Gives each node of `data` its module's code and traits, in place. */
  constructor(data: unknown, modules: ConnectorModules = new Map()) {
    for (const node of ownNodes(data)) {
      const { section, name, keys } = node;
      const module = modules.get(moduleKey(node)) ?? [];
      if (Array.isArray(module)) {
        this.unloaded.push(...module.map((problem) => ({ ...problem, path: [section, name, 'type'] })));
        continue;
      }
      for (const key of DERIVED_KEYS[section].filter((derived) => Object.hasOwn(keys, derived))) {
        this.refuse(node, { path: [key], message: 'is not a known key', hint: 'The runtime uses this name itself.' });
      }
      Object.assign(keys, { type: module.type, traits: module.traits, bundle: module.bundle });
      this.loaded.push({ node, module });
    }
  }

  /** Gives the faults of the modules and of their settings. Call it once the paths among those are absolute. */
  readSettings(): PathProblem[] {
    for (const entry of this.loaded) {
      const { node, module } = entry;
      const { settings, faults } = module.readSettings(ownSettingsOf(node.section, node.keys));
      for (const fault of faults) this.refuse(node, fault);
      if (faults.length === 0) entry.settings = settings;
      // Worker threads read these from the spec, so it must hold their defaults too.
      const { topics, keyField, route, payloadFormat } = module.traits;
      for (const key of [topics, keyField, route?.setting, payloadFormat]) {
        if (key !== undefined && settings[key] !== undefined) node.keys[key] ??= settings[key];
      }
    }
    return [...this.unloaded, ...this.problems];
  }

  /** Calls the `check` of each connector whose settings are sound. */
  check(workflow: WorkflowSpec): PathProblem[] {
    return this.loaded.flatMap(({ node, module, settings }) => {
      const path = [node.section, node.name];
      try {
        if (settings) module.check(settings, workflow, path);
        return [];
      } catch (error) {
        return [{ path, message: `${moduleKey(node)}: ${messageOf(error)}` }];
      }
    });
  }

  private refuse({ section, name }: OwnNode, { path: inner, message, hint }: PathProblem): void {
    const path = [section, name, ...inner];
    this.problems.push({ path, message: `${path.join('.')} ${message}`, hint });
  }
}
