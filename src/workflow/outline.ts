/**
 * Views and checks of a workflow that has not passed its schema, so that one bad key hides no fault of the graph or
 * of the files.
 */

import { isModulePath, traitsOf, usesClusterKafka } from './connectors.js';
import { isRecord } from './field-reader.js';
import { type Graph, type Path, type PathProblem, SECTIONS } from './graph.js';
import { absoluteTemplate, pathMatcher } from './path-template.js';
import { isSchedulerModule } from './scheduling.js';
import { edge } from './schema/nodes.js';
import type { EdgeSpec } from './spec.js';

export interface WrittenNode {
  section: (typeof SECTIONS)[number];
  name: string;
  keys: Record<string, unknown>;
}

/** Something outside the workflow file that it names. */
export interface Reference {
  kind: 'module' | 'use' | 'data' | 'input' | 'tls' | 'proto' | 'output';
  /** An absolute path; for `use`, a name. */
  target: string;
  path: Path;
}

export function writtenNodes(data: unknown): WrittenNode[] {
  return SECTIONS.flatMap((section) =>
    Object.entries(recordOf(recordOf(data)[section])).map(([name, keys]) => ({ section, name, keys: recordOf(keys) })),
  );
}

export function graphOf(nodes: WrittenNode[]): Graph {
  const inputs = (from: unknown): EdgeSpec[] =>
    [from ?? []].flat().map((item) => edge.safeParse(item).data ?? { node: '' });
  const names = (tables: unknown): string[] => [tables ?? []].flat().map(String);
  const part = (wanted: WrittenNode['section']): Graph['services'] =>
    Object.fromEntries(
      nodes
        .filter(({ section }) => section === wanted)
        .map(({ name, keys }) => [name, { from: inputs(keys.from), tables: names(keys.tables) }]),
    );
  return { sources: part('sources'), tables: part('tables'), services: part('services'), sinks: part('sinks') };
}

/** Makes the workflow's paths absolute, in place, and lists them. */
export function resolveReferences(
  data: unknown,
  nodes: WrittenNode[],
  absolute: (path: string) => string,
): Reference[] {
  const references: Reference[] = [];
  const take = (
    kind: Reference['kind'] | 'any',
    holder: Record<string, unknown>,
    at: Path,
    key: string,
    resolve = absolute,
  ): void => {
    const written = holder[key];
    if (typeof written !== 'string' || written === '') return;
    const target = kind === 'use' ? written : resolve(written);
    holder[key] = target;
    if (kind !== 'any') references.push({ kind, target, path: [...at, key] });
  };
  const takeKafkaFiles = (written: unknown, at: Path): void => {
    const settings = recordOf(written);
    for (const [key, value] of Object.entries(settings)) {
      // "probe" asks librdkafka to find the system's certificates.
      if (/^ssl\..+\.location$/.test(key) && value !== 'probe') take('tls', settings, at, key);
    }
  };
  takeKafkaFiles(recordOf(recordOf(data).cluster).settings, ['cluster', 'settings']);
  for (const { section, name, keys } of nodes) {
    if (section === 'services') {
      take('module', keys, [section, name], 'module');
      take('module', keys, [section, name], 'functions');
      take('use', keys, [section, name], 'use');
      for (const { holder, path } of fileParams(keys.params)) take('data', holder, [section, name, ...path], '$file');
      continue;
    }
    if (typeof keys.type === 'string' && isModulePath(keys.type)) take('module', keys, [section, name], 'type');
    if (section === 'sources') take('proto', keys, [section, name], 'proto');
    for (const [setting, kind] of Object.entries(traitsOf(section, keys).paths ?? {})) {
      const steps = setting.split('.');
      const key = steps.pop() as string;
      const holder = steps.reduce((outer, step) => recordOf(outer[step]), keys);
      const at = [section, name, ...steps];
      if (kind === 'librdkafka') takeKafkaFiles(holder[key], [...at, key]);
      else if (section === 'sinks' && traitsOf(section, keys).route?.holds === 'path') {
        take(kind, holder, at, key, (template) => absoluteTemplate(template, absolute));
      } else take(kind, holder, at, key);
    }
  }
  const scheduling = recordOf(recordOf(data).scheduling);
  if (isSchedulerModule(String(scheduling.scheduler))) take('module', scheduling, ['scheduling'], 'scheduler');
  const brokerTls = recordOf(recordOf(recordOf(data).broker).tls);
  for (const key of ['cert', 'key']) take('tls', brokerTls, ['broker', 'tls'], key);
  return references;
}

function recordOf(value: unknown): Record<string, unknown> {
  return isRecord(value) ? value : {};
}

export interface FileParam {
  /** The map that holds the key `$file`. */
  holder: Record<string, unknown>;
  /** From the service, so it starts with `params`. */
  path: Path;
}

/** Every `{ $file: PATH }` in a service's params, at any depth. */
export function fileParams(value: unknown, path: Path = ['params']): FileParam[] {
  if (Array.isArray(value)) return value.flatMap((item, index) => fileParams(item, [...path, index]));
  if (!isRecord(value)) return [];
  if (Object.hasOwn(value, '$file')) return [{ holder: value, path }];
  return Object.entries(value).flatMap(([key, item]) => fileParams(item, [...path, key]));
}

/** A sink's file is its own: nothing else in the workflow writes or reads it. */
export function fileClashes(references: Reference[], workflowFile: string): PathProblem[] {
  const owners = new Map([[workflowFile, 'is this workflow file']]);
  for (const { kind, target, path } of references) {
    if (kind !== 'output' && kind !== 'use') owners.set(target, `"${path[1]}" reads`);
  }
  return references.flatMap(({ kind, target, path }) => {
    if (kind !== 'output' || target === '/dev/null') return [];
    const isWritten = pathMatcher(target);
    const owner = owners.get(target) ?? [...owners].find(([file]) => isWritten.test(file))?.[1];
    if (owner === undefined) {
      owners.set(target, `the sink "${path[1]}" writes too`);
      return [];
    }
    const hint = 'Give the sink a file of its own. One sink can take several inputs: from: [a, b]';
    return [{ path, message: `the sink "${path[1]}" writes ${target}, which ${owner}`, hint }];
  });
}

/** A broker disconnects a client when another connects with its id, so two such nodes would evict each other forever. */
export function clientIdClashes(nodes: WrittenNode[]): PathProblem[] {
  const clients = nodes.filter(({ keys }) => keys.clientId && keys.url);
  return clients.flatMap(({ section, name, keys }, index) => {
    const first = clients
      .slice(0, index)
      .find((other) => other.keys.clientId === keys.clientId && other.keys.url === keys.url);
    if (!first) return [];
    const message = `"${name}" and "${first.name}" connect to one broker with the same clientId`;
    return [{ path: [section, name, 'clientId'], message, hint: 'Give each its own, or leave clientId out.' }];
  });
}

export function kafkaWithoutBrokers(nodes: WrittenNode[], hasCluster: boolean): PathProblem[] {
  if (hasCluster) return [];
  return nodes.flatMap(({ section, name, keys }) => {
    if (section === 'services' || !usesClusterKafka(section, keys)) return [];
    const path = [section, name, traitsOf(section, keys).fallback?.setting as string];
    const hint = 'Give it an address such as kafka1:9092, or add a cluster block whose Kafka it then uses.';
    return [{ path, message: `${path.join('.')} is missing`, hint }];
  });
}
