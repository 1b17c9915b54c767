/** A workflow's graph with every way in and out replaced, so that it can be loaded and thrown away. */
import { redact } from '../base/redaction.js';
import { brokerOf } from './connector-list.js';
import type { ConnectorSpec } from './connector-spec.js';
import { type ConnectorSection, isPosted, topicFiltersOf, traitsOf } from './connectors.js';
import type { SinkSpec, SourceSpec, WorkflowSpec } from './spec.js';
import { sharePrefixOf } from './topics.js';

/** What a secret in a param becomes. It is as long as a service may ask a key to be. */
const STAND_IN = 'x'.repeat(32);

/**
 * The broker of `loaded`, if that source has one, becomes the embedded broker. Other sources become HTTP sources, and
 * other sinks files, whose paths are relative. It holds no address and no secret.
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
  const { name, storage, scheduling } = spec;
  return {
    name,
    storage,
    broker: { host: '127.0.0.1', port: 0 },
    ...(scheduling && { scheduling: { ...scheduling, params: withoutSecrets(scheduling.params) } }),
    sources: mapValues(spec.sources, sourceOf),
    services: mapValues(spec.services, (service) => ({ ...service, params: withoutSecrets(service.params) })),
    sinks: mapValues(spec.sinks, sinkOf),
  };
}

/** What is left out takes its default when the copy is loaded. */
function embedded<Node extends ConnectorSpec>(section: ConnectorSection, node: Node): Node {
  const dropped = ['site', ...(traitsOf(section, node).connection ?? [])];
  return Object.fromEntries(Object.entries(node).filter(([key]) => !dropped.includes(key))) as Node;
}

function withoutSecrets(params: Record<string, unknown>): Record<string, unknown> {
  return JSON.parse(JSON.stringify(params), (_name, value: unknown) =>
    typeof value === 'string' && redact(value) !== value ? redact(value).replaceAll('***', STAND_IN) : value,
  );
}

function mapValues<T>(nodes: Record<string, T>, map: (node: T, index: number) => T): Record<string, T> {
  return Object.fromEntries(Object.entries(nodes).map(([name, node], index) => [name, map(node, index)]));
}
