/** Views of a workflow that has not passed its schema, so that one bad key hides no fault of the graph or the files. */

import { isModulePath, traitsOf } from './connectors.js';
import { isRecord } from './field-reader.js';
import { type Graph, type Path, SECTIONS } from './graph.js';
import { isSchedulerModule } from './scheduling.js';
import { edge } from './schema/services.js';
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
  const part = (wanted: WrittenNode['section']): Graph['services'] =>
    Object.fromEntries(
      nodes.filter(({ section }) => section === wanted).map(({ name, keys }) => [name, { from: inputs(keys.from) }]),
    );
  return { sources: part('sources'), services: part('services'), sinks: part('sinks') };
}

/** Makes the workflow's paths absolute, in place, and lists them. */
export function resolveReferences(
  data: unknown,
  nodes: WrittenNode[],
  absolute: (path: string) => string,
): Reference[] {
  const references: Reference[] = [];
  const take = (kind: Reference['kind'] | 'any', holder: Record<string, unknown>, at: Path, key: string): void => {
    const written = holder[key];
    if (typeof written !== 'string' || written === '') return;
    const target = kind === 'use' ? written : absolute(written);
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
      else take(kind, holder, at, key);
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
