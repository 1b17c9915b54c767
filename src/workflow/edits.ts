/**
 * Edits of a blueprint: those that the commands make, and the merge of a workflow file into the live plan at a
 * restart or a save. `nextPlan` then checks that the result is a sound graph.
 */

import { isDeepStrictEqual } from 'node:util';
import { ContraflowError } from '../base/errors.js';
import { isRecord } from './field-reader.js';
import { descendants, inputName, outputName, readersOf } from './graph.js';
import type { Blueprint } from './plan.js';
import {
  type CodeOrigin,
  codeOriginOf,
  type EdgeSpec,
  namesItsInputs,
  type ServiceSpec,
  type WorkflowSpec,
} from './spec.js';

export interface Code extends CodeOrigin, Pick<ServiceSpec, 'params'> {
  bundle: string;
}

export function setCode({ spec, bundles }: Blueprint, name: string, code: Code): void {
  spec.services[name] = { ...spec.services[name], ...codeOriginOf(code), params: code.params };
  bundles[name] = code.bundle;
}

/** Each of `before` reads the new service in place of the inputs that the two have in common, and each of `to` besides its own. */
export function insertService(
  { spec, bundles }: Blueprint,
  name: string,
  { bundle, ...service }: Code & ServiceSpec,
  before: string[],
  to: string[] = [],
): void {
  if (Object.hasOwn(spec.services, name)) {
    refuse(`there is already a service named "${name}"`, 'Deploy to replace its code, or choose another name.');
  }
  const inputs = service.from.map(outputName);
  for (const readerName of new Set(before)) {
    const reader = readerOf(spec, readerName);
    const moved = reader.from.filter((edge) => inputs.includes(outputName(edge)));
    const [first] = moved;
    if (!first) {
      const hint = `It reads ${reader.from.map(outputName).join(', ')}. Read one of those, or pass --to to feed it besides them.`;
      refuse(`"${name}" cannot go before "${readerName}", which does not read ${inputs.join(' or ')}`, hint);
    }
    if (moved.some((edge) => !sameShare(edge, first))) {
      refuse(`"${readerName}" takes different shares of the inputs that "${name}" would join`, BY_FILE);
    }
    const oneName = moved.every((edge) => inputName(edge) === inputName(first));
    const edge = knownAs({ node: name, share: first.share, by: first.by }, oneName ? inputName(first) : name);
    reader.from = reader.from.flatMap((old) => (old === first ? [edge] : moved.includes(old) ? [] : [old]));
  }
  for (const readerName of new Set(to.filter((reader) => !before.includes(reader)))) {
    if (Object.hasOwn(spec.services, readerName) && namesItsInputs(spec.services[readerName])) {
      const message = `"${readerName}" is a query, which reads only what its text names`;
      refuse(message, `Insert "${name}" first, and then name it in that query.`);
    }
    readerOf(spec, readerName).from.push({ node: name });
  }
  // Not by assignment: a name such as __proto__ must reach the graph's check.
  spec.services = { ...spec.services, [name]: service };
  bundles[name] = bundle;
}

/** Sinks that are left with no input go too. */
export function removeService(blueprint: Blueprint, name: string, mode: 'leaf' | 'subtree' | 'bypass'): void {
  const { spec, bundles } = blueprint;
  if (mode === 'bypass') for (const reader of readersOf(spec, name)) bypass(spec, name, reader);
  const below = descendants(spec, name);
  const services = Object.keys(spec.services).filter((other) => below.has(other));
  const stays = (edge: EdgeSpec): boolean => edge.node !== name && !services.includes(edge.node);
  const sinks = Object.keys(spec.sinks).filter((sink) => !spec.sinks[sink].from.some(stays));
  if (mode === 'leaf' && services.length > 0) {
    const going = [...services.map((other) => `service ${other}`), ...sinks.map((sink) => `sink ${sink}`)];
    const hint = `Pass --subtree to remove them all, or --bypass to have its readers read what "${name}" reads.`;
    refuse(`removing "${name}" would also remove ${going.join(', ')}`, hint);
  }
  for (const service of [name, ...services]) {
    delete spec.services[service];
    delete bundles[service];
  }
  for (const sink of sinks) delete spec.sinks[sink];
  for (const sink of Object.values(spec.sinks)) sink.from = sink.from.filter(stays);
}

const BY_FILE = 'Write the edges that you want in the workflow file, and apply it.';

function bypass(spec: WorkflowSpec, name: string, readerName: string): void {
  const reader = readerOf(spec, readerName);
  const inputs = spec.services[name].from;
  const mainReaders = readersOf(spec, name).filter((other) =>
    readerOf(spec, other).from.some((edge) => outputName(edge) === name),
  );
  const unclear = (input: EdgeSpec): never =>
    refuse(`without "${name}", it is not clear which share of "${outputName(input)}" "${readerName}" takes`, BY_FILE);

  const inPlaceOf = (edge: EdgeSpec): EdgeSpec[] =>
    inputs.flatMap((input) => {
      // Shares of one output never overlap, so two readers cannot inherit the same one.
      if (input.share !== undefined && (edge.share !== undefined || mainReaders.length > 1)) unclear(input);
      const { share, by } = input.share === undefined ? edge : input;
      const direct = knownAs({ node: input.node, output: input.output, share, by }, inputName(edge));
      const existing = reader.from.find((other) => outputName(other) === outputName(input));
      if (existing && !sameShare(existing, direct)) unclear(input);
      return existing ? [] : [direct];
    });
  // A side output has no counterpart upstream.
  const from = reader.from.flatMap((edge) => (edge.node !== name ? [edge] : edge.output ? [] : inPlaceOf(edge)));
  if (from.length === 0 && Object.hasOwn(spec.services, readerName)) {
    refuse(`"${readerName}" reads only side outputs of "${name}", which a bypass cannot supply`, 'Remove it first.');
  }
  reader.from = from;
}

function readerOf({ services, sinks }: WorkflowSpec, name: string): { from: EdgeSpec[] } {
  return Object.hasOwn(services, name) ? services[name] : sinks[name];
}

function knownAs(edge: EdgeSpec, input: string): EdgeSpec {
  return input === outputName(edge) ? edge : { ...edge, as: input };
}

function sameShare(a: EdgeSpec, b: EdgeSpec): boolean {
  return a.share === b.share && a.by === b.by;
}

function refuse(message: string, hint: string): never {
  throw new ContraflowError('CHANGE_REFUSED', { message, hint });
}

/**
 * What runs after a restart or a save: the live plan, with whatever was edited in the workflow file since it was last read.
 * So a deployed version outlives a restart, and so does an edit.
 */
export function mergeEdits(lastRead: Blueprint, file: Blueprint, live: Blueprint): Blueprint {
  const codeOf = ({ spec, bundles }: Blueprint): Record<string, Record<string, unknown>> =>
    Object.fromEntries(
      Object.entries(spec.services).map(([name, { module, use, sql, functions, ...settings }]) => [
        name,
        { ...settings, code: { module, use, sql, functions, bundle: bundles[name] } },
      ]),
    );
  const [base, edited, running] = [lastRead, file, live].map((blueprint) => ({
    ...blueprint.spec,
    services: codeOf(blueprint),
  }));
  const merged = merge(base, edited, running, []) as typeof base;

  const bundles: Record<string, string> = {};
  const services: Record<string, ServiceSpec> = {};
  for (const [name, { code, ...settings }] of Object.entries(merged.services)) {
    const { bundle, ...origin } = code as { bundle: string };
    bundles[name] = bundle;
    services[name] = { ...settings, ...origin } as ServiceSpec;
  }
  return asStored({ spec: { ...merged, services }, bundles });
}

/** As it would read back from disk, so that an absent key and an undefined one compare equal. */
export function asStored<T>(value: T): T {
  return JSON.parse(JSON.stringify(value)) as T;
}

/** Sections, their nodes and each node's settings are merged, and so are a service's params, by name. */
function isMerged([section, , setting, ...deeper]: string[]): boolean {
  // The scheduling settings depend on each other, and no command changes one alone.
  if (section === 'scheduling') return false;
  return setting === undefined || (section === 'services' && setting === 'params' && deeper.length === 0);
}

/** An edit of one input leaves alone the services that were inserted before the others, or beside them. */
function mergeEdges(base: EdgeSpec[], edited: EdgeSpec[], running: EdgeSpec[]): EdgeSpec[] {
  const named = (edges: EdgeSpec[], name: string): EdgeSpec[] => edges.filter((edge) => inputName(edge) === name);
  // Inputs that were joined into one can no longer be told apart.
  if (base.some((edge) => named(running, inputName(edge)).length === 0)) return edited;
  const merged = [...new Set([...edited, ...running].map(inputName))].flatMap((name) =>
    named(isDeepStrictEqual(named(base, name), named(edited, name)) ? running : edited, name),
  );
  return new Set(merged.map(outputName)).size === merged.length ? merged : edited;
}

function merge(base: unknown, edited: unknown, running: unknown, path: string[]): unknown {
  if (isDeepStrictEqual(base, edited)) return running;
  if (path.length === 3 && path[2] === 'from' && [base, edited, running].every(Array.isArray)) {
    return mergeEdges(base as EdgeSpec[], edited as EdgeSpec[], running as EdgeSpec[]);
  }
  if (!isMerged(path) || !isRecord(base) || !isRecord(edited) || !isRecord(running)) return edited;
  // Settings of different connector types do not mix.
  if (path.length === 2 && edited.type !== running.type) return edited;
  const keys = new Set([...Object.keys(edited), ...Object.keys(running)]);
  const entries = [...keys].map((key) => [key, merge(base[key], edited[key], running[key], [...path, key])]);
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}
