/** A workflow as a graph: its edges, the walks along them, and the checks of names, edges and cycles. */

import type { Problem } from '../base/errors.js';
import type { EdgeSpec } from './spec.js';
import { suggestOrList } from './suggest.js';

/** Where a value stands in a workflow, such as `['services', 'odometer', 'from', 0]`. */
export type Path = (string | number)[];

/** A worker knows which setting is at fault, but only whoever read the workflow file knows its line. */
export interface SettingProblem extends Problem {
  setting?: Path;
}

export type PathProblem = Problem & { path: Path };

/** As much of a `WorkflowSpec` as its shape depends on. */
export interface Graph {
  sources: Record<string, unknown>;
  tables?: Record<string, unknown>;
  services: Record<string, { from: EdgeSpec[]; tables?: string[] }>;
  sinks: Record<string, { from: EdgeSpec[] }>;
}

export const NODE_KINDS = { sources: 'source', tables: 'table', services: 'service', sinks: 'sink' } as const;
export const SECTIONS = ['sources', 'tables', 'services', 'sinks'] as const;

/** Service names, each after the services that it reads; among those that are ready, the first written goes first. */
export function topologicalOrder(graph: Graph): string[] {
  const waiting = new Set(Object.keys(graph.services));
  const order: string[] = [];
  while (waiting.size > 0) {
    const ready = [...waiting].find((name) => !inputsOf(graph, name).some((input) => waiting.has(input)));
    if (ready === undefined) throw new Error(`There is a cycle among the services ${[...waiting].join(', ')}`);
    waiting.delete(ready);
    order.push(ready);
  }
  return order;
}

/** Every source and service whose records can reach the node. */
export function ancestors(graph: Graph, node: string): Set<string> {
  return reachable(node, (name) => inputsOf(graph, name));
}

/** Every service and sink that the node's records can reach. */
export function descendants(graph: Graph, node: string): Set<string> {
  return reachable(node, (name) => readersOf(graph, name));
}

function inputsOf({ services, sinks }: Graph, node: string): string[] {
  const reader = [services, sinks].find((nodes) => Object.hasOwn(nodes, node))?.[node];
  return reader?.from.map((edge) => edge.node) ?? [];
}

export function readersOf({ services, sinks }: Graph, node: string): string[] {
  return [...Object.entries(services), ...Object.entries(sinks)]
    .filter(([, { from }]) => from.some((edge) => edge.node === node))
    .map(([name]) => name);
}

/** What an edge carries, as it is written: `speeds` or `speeds.late`. */
export function outputName({ node, output }: EdgeSpec): string {
  return output === undefined ? node : `${node}.${output}`;
}

export function inputName(edge: EdgeSpec): string {
  return edge.as ?? outputName(edge);
}

/** An output is shared out in this many equal slots. Stored plans depend on it. */
export const SLOTS = 1_000_000;

/** Rounded down, so that three thirds fit, but not by the error of a decimal such as 0.29. */
export function slotsOf({ share = 1 }: EdgeSpec): number {
  return Math.floor(share * SLOTS + 1e-6);
}

export function sharedBy({ by = 'vehicle' }: EdgeSpec): string {
  return by;
}

export function percent(share: number): string {
  return `${Number((share * 100).toFixed(4))}%`;
}

/** An edge, with where it is written. */
interface PlacedEdge {
  section: 'services' | 'sinks';
  reader: string;
  index: number;
  edge: EdgeSpec;
}

export function edgesOf(graph: Graph): PlacedEdge[] {
  return (['services', 'sinks'] as const).flatMap((section) =>
    Object.entries(graph[section]).flatMap(([reader, { from }]) =>
      from.map((edge, index) => ({ section, reader, index, edge })),
    ),
  );
}

export function graphProblems(graph: Graph): PathProblem[] {
  return [...nameProblems(graph), ...edgeProblems(graph), ...tableProblems(graph), ...cycleProblems(graph)];
}

function reachable(start: string, next: (name: string) => string[]): Set<string> {
  const found = new Set(next(start));
  for (const name of found) for (const further of next(name)) found.add(further);
  return found;
}

function* nameProblems(graph: Graph): Generator<PathProblem> {
  const kinds = new Map<string, string>();
  for (const section of SECTIONS) {
    for (const name of Object.keys(graph[section] ?? {})) {
      const path = [section, name];
      const kind = NODE_KINDS[section];
      if (!/^[A-Za-z][\w-]*$/.test(name)) {
        const hint = 'A name starts with a letter and holds only letters (a to z), digits, "-" and "_".';
        yield { path, message: `"${name}" cannot be the name of a ${kind}`, hint };
      } else if (name in Object.prototype) {
        yield { path, message: `the name "${name}" is reserved`, hint: `Rename the ${kind}.` };
      } else if (kinds.has(name)) {
        const hint = 'Sources, tables, services and sinks share one set of names; rename one of the two.';
        yield { path, message: `the ${kind} "${name}" has the same name as a ${kinds.get(name)}`, hint };
      } else kinds.set(name, kind);
    }
  }
}

function* edgeProblems(graph: Graph): Generator<PathProblem> {
  const all = edgesOf(graph);
  for (const [at, { section, reader, index, edge }] of all.entries()) {
    const fault =
      originFault(graph, reader, edge) ??
      repeatFault(edge, graph[section][reader].from.slice(0, index)) ??
      shareFault(edge, all.slice(0, at));
    if (!fault) continue;
    const message = `the ${NODE_KINDS[section]} "${reader}" reads ${fault.message}`;
    yield { path: [section, reader, 'from', index], message, hint: fault.hint };
  }
}

function* tableProblems({ services, tables = {} }: Graph): Generator<PathProblem> {
  for (const [service, { tables: read = [] }] of Object.entries(services)) {
    for (const [index, name] of read.entries()) {
      if (Object.hasOwn(tables, name)) continue;
      const message = `the service "${service}" reads the table "${name}", but no table has that name`;
      const hint = suggestOrList(name, Object.keys(tables)) ?? 'Add it under "tables" at the top of the workflow.';
      yield { path: ['services', service, 'tables', index], message, hint };
    }
  }
}

function shareFault(edge: EdgeSpec, earlier: PlacedEdge[]): Problem | undefined {
  const output = outputName(edge);
  if (edge.share === undefined) {
    if (edge.by === undefined) return undefined;
    return { message: `"${output}" by ${edge.by}, but has no share`, hint: 'Add one, such as share: 30%.' };
  }
  const part = `${percent(edge.share)} of "${output}"`;
  if (!(slotsOf(edge) > 0 && edge.share <= 1)) return { message: part, hint: 'A share is above 0% and at most 100%.' };
  const siblings = earlier.filter((other) => other.edge.share !== undefined && outputName(other.edge) === output);
  const odd = siblings.find((other) => sharedBy(other.edge) !== sharedBy(edge));
  if (odd) {
    const message = `${part} by ${sharedBy(edge)}, but "${odd.reader}" shares it by ${sharedBy(odd.edge)}`;
    return { message, hint: 'The readers that share an output must name the same field.' };
  }
  const slots = siblings.reduce((sum, other) => sum + slotsOf(other.edge), slotsOf(edge));
  if (slots <= SLOTS) return undefined;
  const others = siblings.map((other) => `"${other.reader}" takes ${percent(other.edge.share as number)}`);
  const hint = `${others.join(', ')}. Lower a share, or leave it out to read a copy of everything.`;
  return { message: `${part}, which brings its shares to ${percent(slots / SLOTS)}`, hint };
}

function originFault(
  { sources, tables = {}, services, sinks }: Graph,
  reader: string,
  edge: EdgeSpec,
): Problem | undefined {
  const { node, output } = edge;
  if (Object.hasOwn(services, node)) return undefined;
  if (Object.hasOwn(sources, node)) {
    if (output === undefined) return undefined;
    const message = `"${outputName(edge)}", but "${node}" is a source, and only services have side outputs`;
    return { message, hint: `Read "${node}" itself, or the "${output}" output of a service that reads it.` };
  }
  if (Object.hasOwn(sinks, node)) {
    const hint = 'A sink has no output; read the source or service that feeds it.';
    return { message: `"${node}", which is a sink`, hint };
  }
  if (Object.hasOwn(tables, node)) {
    return {
      message: `"${node}", which is a table`,
      hint: `A service looks rows up in it; give it "tables: [${node}]".`,
    };
  }
  const others = [...Object.keys(sources), ...Object.keys(services)].filter((name) => name !== reader);
  const hint = node.includes(',') ? `Write several inputs as a list: [${node}]` : suggestOrList(node, others);
  return { message: `"${node}", but no source or service has that name`, hint };
}

function repeatFault(edge: EdgeSpec, earlier: EdgeSpec[]): Problem | undefined {
  if (!earlier.some((other) => outputName(other) === outputName(edge))) return undefined;
  return { message: `"${outputName(edge)}" twice`, hint: 'List each input once.' };
}

function cycleProblems(graph: Graph): PathProblem[] {
  const problems: PathProblem[] = [];
  const done = new Set<string>();
  const visit = (name: string, trail: string[]): void => {
    if (done.has(name)) return;
    for (const reader of readersOf(graph, name)) {
      if (!Object.hasOwn(graph.services, reader)) continue;
      const start = trail.indexOf(reader);
      if (start < 0) visit(reader, [...trail, reader]);
      else
        problems.push({
          path: ['services', reader, 'from', inputsOf(graph, reader).indexOf(name)],
          message: `the services form a cycle: ${[...trail.slice(start), reader].join(' -> ')}`,
          hint: `Records flow one way; take "${name}" out of the inputs of "${reader}", or cut another link.`,
        });
    }
    done.add(name);
  };
  for (const name of Object.keys(graph.services)) if (!Object.hasOwn(graph.sources, name)) visit(name, [name]);
  return problems;
}
