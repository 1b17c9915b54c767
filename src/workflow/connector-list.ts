/** Where a workflow's records come from and go to, for a client that sends or reads them. It holds no credentials. */

import type { ConnectorSpec } from './connector-spec.js';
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
import { pathsOf, timeFieldOf } from './field-spec.js';
import { ancestors } from './graph.js';
import type { WorkflowSpec } from './spec.js';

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
export function brokerOf(section: ConnectorSection, node: ConnectorSpec, { broker }: WorkflowSpec): string | undefined {
  if (!isOnBroker(section, node)) return undefined;
  const url = settingOf<string>(node, traitsOf(section, node).fallback?.setting);
  if (url) return URL.canParse(url) ? `${new URL(url).protocol}//${new URL(url).host}` : undefined;
  const host = broker.host.includes(':') ? `[${broker.host}]` : broker.host;
  return `${broker.tls ? 'mqtts' : 'mqtt'}://${host}:${broker.port}`;
}
