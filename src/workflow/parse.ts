import { basename, dirname, extname, resolve } from 'node:path';
import { decodeText } from '../base/encoding.js';
import { ContraflowError, type Place, type Problem } from '../base/errors.js';
import { noteSecrets, noteVariables } from '../base/redaction.js';
import { clientIdClashes, fileClashes, kafkaWithoutBrokers } from './clashes.js';
import { type Environment, WorkflowDocument } from './document.js';
import { isRecord } from './field-reader.js';
import { graphProblems, type Path, type PathProblem, readersOf } from './graph.js';
import { graphOf, type Reference, resolveReferences, writtenNodes } from './outline.js';
import { type ConnectorModules, OwnConnectors, ownNodes } from './own-connectors.js';
import { providerProblems, siteProblems } from './scheduling.js';
import { openBrokerProblem, plainBrokerWarning } from './schema/broker.js';
import { problemOfIssue } from './schema/values.js';
import { asWritten, workflowSchema } from './schema/workflow.js';
import { secretsOf } from './secrets.js';
import type { WorkflowSpec } from './spec.js';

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

  const unread = Object.keys(spec.sources).filter((name) => readersOf(spec, name).length === 0);
  return {
    spec,
    warnings: [
      ...atBroker(plainBrokerWarning(spec.broker)).map(placed),
      ...unread.map((name) => ({
        place: document.placeOf(['sources', name]),
        message: `nothing reads the source "${name}"`,
        hint: 'Name it in the "from" of a service or sink.',
      })),
    ],
    placeOf: (path) => document.placeOf(path),
  };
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
