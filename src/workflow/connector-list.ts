/** Where a workflow's records come from and go to, for a client that sends or reads them. It holds no credentials. */
import { pathsOf, timeFieldOf } from './field-spec.js';
import { ancestors } from './graph.js';
import type { MqttConnectionSpec, SinkSpec, SourceSpec, WorkflowSpec } from './spec.js';

export interface Connector {
  name: string;
  type: string;
  /** For MQTT: the scheme, host and port. */
  broker?: string;
  embedded?: boolean;
  topics?: string[];
}

export interface SourceConnector extends Connector {
  format: string;
  profile?: string;
  timeField?: string;
}

export interface SinkConnector extends Connector {
  path?: string;
  /** Those whose records can reach it. */
  sources: string[];
}

export interface ConnectorList {
  workflow: string;
  sources: SourceConnector[];
  sinks: SinkConnector[];
}

export function connectorsOf(spec: WorkflowSpec): ConnectorList {
  const connector = (name: string, node: SourceSpec | SinkSpec): Connector => ({
    name,
    type: node.type,
    ...(node.type === 'mqtt' && { broker: brokerOf(node, spec), embedded: !node.url, topics: [node.topic].flat() }),
  });
  return {
    workflow: spec.name,
    sources: Object.entries(spec.sources).map(([name, source]) => ({
      ...connector(name, source),
      format: source.format,
      profile: source.profile,
      timeField: pathsOf(timeFieldOf(source) ?? {})[0],
    })),
    sinks: Object.entries(spec.sinks).map(([name, sink]) => ({
      ...connector(name, sink),
      path: sink.type === 'file' ? sink.path : undefined,
      sources: [...ancestors(spec, name)].filter((node) => Object.hasOwn(spec.sources, node)),
    })),
  };
}

export function brokerOf({ url }: MqttConnectionSpec, { broker }: WorkflowSpec): string | undefined {
  if (url) return URL.canParse(url) ? `${new URL(url).protocol}//${new URL(url).host}` : undefined;
  const host = broker.host.includes(':') ? `[${broker.host}]` : broker.host;
  return `${broker.tls ? 'mqtts' : 'mqtt'}://${host}:${broker.port}`;
}
