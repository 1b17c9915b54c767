/**
 * What a load test is told of a workflow: where its records come from and go to, and a copy of it that can be loaded
 * and thrown away. Neither holds credentials.
 */

import { redact } from '../base/redaction.js';
import {
  type ConnectorSection,
  fileOf,
  isPosted,
  settingOf,
  topicFiltersOf,
  topicTemplateOf,
  traitsOf,
  typeLabel,
  usesEmbeddedBroker,
} from './connectors.js';
import { pathsOf, timeFieldOf } from './feeds.js';
import { ancestors } from './graph.js';
import type { ConnectorSpec, SinkSpec, SourceSpec, TableSpec, WorkflowSpec } from './spec.js';
import { sharePrefixOf } from './topics.js';

export interface ListedConnector {
  name: string;
  type: string;
  /** For MQTT: the scheme, host and port. */
  broker?: string;
  embedded?: boolean;
  topics?: string[];
}

export interface ListedSource extends ListedConnector {
  format: string;
  profile?: string;
  timeField?: string;
  /** The API's ingest route feeds it. */
  posted?: true;
}

export interface ListedSink extends ListedConnector {
  path?: string;
  /** Those whose records can reach it. */
  sources: string[];
}

export interface ConnectorList {
  workflow: string;
  sources: ListedSource[];
  sinks: ListedSink[];
}

export function connectorsOf(spec: WorkflowSpec): ConnectorList {
  const connector = (section: ConnectorSection, name: string, node: ConnectorSpec): ListedConnector => {
    const common = { name, type: typeLabel(node) };
    if (!isOnBroker(section, node)) return common;
    const topics = section === 'sources' ? topicFiltersOf(node) : [topicTemplateOf(node) ?? []].flat();
    return { ...common, broker: brokerOf(section, node, spec), embedded: usesEmbeddedBroker(section, node), topics };
  };
  return {
    workflow: spec.name,
    sources: Object.entries(spec.sources).map(([name, source]) => ({
      ...connector('sources', name, source),
      format: source.format,
      profile: source.profile,
      ...(isPosted(source) && { posted: true as const }),
      timeField: pathsOf(timeFieldOf(source) ?? {})[0],
    })),
    sinks: Object.entries(spec.sinks).map(([name, sink]) => ({
      ...connector('sinks', name, sink),
      path: fileOf('sinks', sink),
      sources: [...ancestors(spec, name)].filter((node) => Object.hasOwn(spec.sources, node)),
    })),
  };
}

function isOnBroker(section: ConnectorSection, node: ConnectorSpec): boolean {
  return traitsOf(section, node).fallback?.to === 'embedded-broker';
}

/** The address of its MQTT broker, if it has one. */
function brokerOf(section: ConnectorSection, node: ConnectorSpec, { broker }: WorkflowSpec): string | undefined {
  if (!isOnBroker(section, node)) return undefined;
  const url = settingOf<string>(node, traitsOf(section, node).fallback?.setting);
  if (url) return URL.canParse(url) ? `${new URL(url).protocol}//${new URL(url).host}` : undefined;
  const host = broker.host.includes(':') ? `[${broker.host}]` : broker.host;
  return `${broker.tls ? 'mqtts' : 'mqtt'}://${host}:${broker.port}`;
}

/** What a secret in a param or a row becomes. It is as long as a service may ask a key to be. */
const STAND_IN = 'x'.repeat(32);

/**
 * The workflow's graph with every way in and out replaced. The broker of `loaded`, if that source has one, becomes the
 * embedded broker. Other sources become HTTP sources, and tables and other sinks files, whose paths are relative.
 */
export function scratchCopyOf(spec: WorkflowSpec, loaded: SourceSpec): WorkflowSpec {
  const mirrored = brokerOf('sources', loaded, spec);
  const sourceOf = (source: SourceSpec): SourceSpec => {
    if (isPosted(source)) return { ...source, site: undefined };
    if (!mirrored || brokerOf('sources', source, spec) !== mirrored) return { type: 'http' } as SourceSpec;
    const filters = topicFiltersOf(source).map((filter) => filter.slice(sharePrefixOf(filter).length));
    return { ...embedded('sources', source), [traitsOf('sources', source).topics as string]: filters };
  };
  const sinkOf = (sink: SinkSpec, index: number): SinkSpec => {
    const broker = brokerOf('sinks', sink, spec);
    if (broker && (broker === mirrored || isPosted(loaded))) return embedded('sinks', sink);
    return { type: 'file', from: sink.from, path: `sink-${index}.ndjson` };
  };
  const tableOf = ({ every }: TableSpec, index: number): TableSpec => ({
    type: 'file',
    path: `table-${index}.json`,
    records: '.',
    every,
  });
  const { name, latency, storage, scheduling, tables } = spec;
  return {
    name,
    latency,
    storage,
    broker: { host: '127.0.0.1', port: 0 },
    ...(scheduling && { scheduling: { ...scheduling, params: withoutSecrets(scheduling.params) } }),
    sources: mapValues(spec.sources, sourceOf),
    ...(tables && { tables: mapValues(tables, tableOf) }),
    services: mapValues(spec.services, (service) => ({ ...service, params: withoutSecrets(service.params) })),
    sinks: mapValues(spec.sinks, sinkOf),
  };
}

/** What is left out takes its default when the copy is loaded. */
function embedded<Node extends ConnectorSpec>(section: ConnectorSection, node: Node): Node {
  const dropped = ['site', ...(traitsOf(section, node).connection ?? [])];
  return Object.fromEntries(Object.entries(node).filter(([key]) => !dropped.includes(key))) as Node;
}

export function withoutSecrets(params: Record<string, unknown>): Record<string, unknown> {
  return JSON.parse(JSON.stringify(params), (_name, value: unknown) =>
    typeof value === 'string' && redact(value) !== value ? redact(value).replaceAll('***', STAND_IN) : value,
  );
}

function mapValues<T>(nodes: Record<string, T>, map: (node: T, index: number) => T): Record<string, T> {
  return Object.fromEntries(Object.entries(nodes).map(([name, node], index) => [name, map(node, index)]));
}
