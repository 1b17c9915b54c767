/**
 * Plans a workflow's queries. What a name in FROM stands for depends on the workflow, so a query's bundle gets its plan
 * here, at each change, and its service gets the inputs and tables that it reads.
 */

import { ContraflowError, type Place, type Problem } from '../../base/errors.js';
import { ParamError } from '../../operators/service.js';
import { QueryError } from '../../sql/expression.js';
import type { Catalogue, Input, Planned } from '../../sql/plan/planner.js';
import { isFiniteSource } from '../../workflow/connectors.js';
import { timeFieldOf, usesArrivalTime } from '../../workflow/feeds.js';
import { ancestors, inputName, type SettingProblem } from '../../workflow/graph.js';
import type { Blueprint } from '../../workflow/plan.js';
import { ALERT, type EdgeSpec, isQuery, type SourceSpec, type WorkflowSpec } from '../../workflow/spec.js';
import type { BundleStore, QueryText } from './bundle.js';

/** These built-in services report an event once they are sure of it, which may be long after its time. */
const HOLDING_BACK = [ALERT, 'trips', 'speeding', 'idling', 'geofence', 'harsh-driving', 'silent-vehicle'];

export interface WrittenQuery {
  /** Left out for an alert. */
  sql?: QueryText;
  hasFunctions: boolean;
  /** Left out: places count from the start of its text. */
  placeAt?(offset: number): Place;
}

export type PlannedQuery = Omit<Planned, 'warnings'> & { warnings: Problem[] };

/** Gives each query of the blueprint a bundle with its plan, in place. */
export async function bindQueries({ spec, bundles }: Blueprint, store: BundleStore, inputEnds = false): Promise<void> {
  const names = Object.keys(spec.services).filter((name) => isQuery(spec.services[name]));
  const stored = new Map(await Promise.all(names.map(async (name) => [name, await store.get(bundles[name])] as const)));
  const written = new Map([...stored].map(([name, { sql, code }]) => [name, { sql, hasFunctions: code !== '' }]));
  for (const [name, { query, warnings }] of await planQueries(spec, written, inputEnds)) {
    const bundle = stored.get(name);
    if (bundle) bundles[name] = store.add({ ...bundle, query, warnings });
  }
}

/** Sets the `from` and `tables` of each. Throws MODULE_INVALID, with the first fault of every query. Over history, the `inputEnds` whatever the sources are. */
export async function planQueries(
  spec: WorkflowSpec,
  queries: Map<string, WrittenQuery>,
  inputEnds = false,
): Promise<Map<string, PlannedQuery>> {
  const planned = new Map<string, PlannedQuery>();
  if (queries.size === 0) return planned;
  const [{ namesIn, parseQuery, planAlert, planQuery }, { alertParams, queryParams }] = await Promise.all([
    import('../../sql/plan/planner.js'),
    import('../../sql/run/service.js'),
  ]);
  const problems: Problem[] = [];
  const begun = new Set<string>();

  async function planOne(name: string, { sql, hasFunctions }: WrittenQuery): Promise<Planned> {
    const { params } = spec.services[name];
    const catalogue = { ...catalogueOf(spec, name, planned), hasFunctions, final: false, allowedLatenessMs: 0 };
    if (!sql) return planAlert(alertParams(params), catalogue);
    const statement = await parseQuery(sql.text);
    // What a query gives decides how the next one reads it.
    for (const input of namesIn(statement)) await plan(describedBy(spec, name, input).node);
    const { final, allowedLateness } = queryParams(params);
    return planQuery(statement, { ...catalogue, final, allowedLatenessMs: allowedLateness });
  }

  async function plan(name: string): Promise<void> {
    const written = queries.get(name);
    if (!written || begun.has(name)) return;
    begun.add(name);
    const { sql, placeAt = (offset: number): Place => placeInQuery(sql as QueryText, name, offset) } = written;
    try {
      const result = await planOne(name, written);
      const service = spec.services[name];
      if (service.use !== ALERT) service.from = result.inputs.flatMap((input) => edgesOf(spec, name, input));
      if (result.tables.length > 0) service.tables = result.tables;
      else delete service.tables;
      const warnings = result.warnings.map(({ at = 0, ...warning }) => ({ ...warning, place: placeAt(at) }));
      planned.set(name, { ...result, warnings });
    } catch (error) {
      problems.push(...problemsOf(error, name, placeAt));
    }
  }

  for (const name of queries.keys()) await plan(name);
  if (problems.length === 0 && !inputEnds)
    problems.push(...[...planned.keys()].flatMap((name) => endlessFinal(spec, name, queryParams)));
  if (problems.length > 0) throw new ContraflowError('MODULE_INVALID', problems);
  return planned;
}

function endlessFinal(
  spec: WorkflowSpec,
  name: string,
  read: (params: Record<string, unknown>) => { final: boolean },
): SettingProblem[] {
  const { use, params } = spec.services[name];
  const live = [...ancestors(spec, name)].find(
    (node) => Object.hasOwn(spec.sources, node) && !isFiniteSource(spec.sources[node]),
  );
  if (use === ALERT || live === undefined || !read(params).final) return [];
  const message = `the query of "${name}" waits for the end of its input, but the source "${live}" has none`;
  return [{ message, hint: 'Take "final" out of its params.', setting: ['services', name, 'params', 'final'] }];
}

function problemsOf(error: unknown, name: string, placeAt: (offset: number) => Place): SettingProblem[] {
  const ofParam = (param: string, message: string, hint?: string): SettingProblem => ({
    message: `the service "${name}": ${message}`,
    hint,
    setting: ['services', name, 'params', param],
  });
  if (error instanceof ParamError) return error.faults.map((fault) => ofParam(fault.name, fault.message));
  if (!(error instanceof QueryError)) throw error;
  const { message, hint, at = 0, param } = error as QueryError & { param?: string };
  return [
    param ? ofParam(param, `"${param}", at column ${at + 1}: ${message}`, hint) : { message, hint, place: placeAt(at) },
  ];
}

export function placeInQuery({ text, file }: QueryText, service: string, offset: number): Place {
  const lines = text.slice(0, offset).split(/\r\n?|\n/);
  return { file: file ?? `services.${service}.sql`, line: lines.length, column: (lines.at(-1) as string).length + 1 };
}

/** Those that are known by that name already stay, as they do when a service is inserted before the query. */
function edgesOf({ services }: WorkflowSpec, service: string, input: string): EdgeSpec[] {
  const known = services[service].from.filter((edge) => inputName(edge) === input);
  const [node, output] = input.split('.');
  return known.length > 0 ? known : [{ node, ...(output && { output }) }];
}

/** The output whose records an input is taken to have. A service that was inserted after it is taken to keep their form. */
function describedBy(spec: WorkflowSpec, service: string, input: string): EdgeSpec {
  const [edge] = edgesOf(spec, service, input);
  return ancestors(spec, edge.node).has(input) ? { node: input } : edge;
}

function catalogueOf(
  spec: WorkflowSpec,
  service: string,
  planned: Map<string, PlannedQuery>,
): Pick<Catalogue, 'names' | 'inputOf'> {
  const { sources, services, tables = {} } = spec;
  const nodes = [...Object.keys(sources), ...Object.keys(services), ...Object.keys(tables)];
  const inputOf = (name: string): Input | undefined => {
    if (Object.hasOwn(tables, name)) return { kind: 'table', key: tables[name].key };
    const { node, output } = describedBy(spec, service, name);
    if (Object.hasOwn(sources, node)) return output === undefined ? sourceInput(sources[node]) : undefined;
    if (!Object.hasOwn(services, node) || node === service || name.split('.').length > 2) return undefined;
    const holdsBack = [node, ...ancestors(spec, node)].some((other) =>
      HOLDING_BACK.includes(String(services[other]?.use)),
    );
    return { kind: 'service', output: output === undefined ? planned.get(node)?.output : undefined, holdsBack };
  };
  return {
    names: [...new Set([...services[service].from.map(inputName), ...nodes])].filter((name) => name !== service),
    inputOf,
  };
}

function sourceInput(source: SourceSpec): Input {
  const hasEnd = isFiniteSource(source);
  if (source.profile !== undefined || (source.fields && !(hasEnd && usesArrivalTime(source))))
    return { kind: 'source', time: ['time'], isMapped: true };
  if (usesArrivalTime(source)) return { kind: 'source', hasEnd };
  // A time that is made of two columns, or found by its place, has no name of its own.
  const { from } = timeFieldOf(source) ?? {};
  const hasNoHeader = 'header' in source && source.header === false;
  const isNamed = typeof from === 'string' && (hasNoHeader || !/^\d+$/.test(from));
  return { kind: 'source', time: isNamed ? from.split('.') : ['time'] };
}
