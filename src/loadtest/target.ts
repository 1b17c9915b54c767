/** Chooses where a load test sends and where it listens. It opens no connection. */
import { ContraflowError } from '../base/errors.js';
import { isLoopback } from '../base/listening.js';
import type { ConnectorList, ListedConnector, ListedSink, ListedSource } from '../workflow/connector-list.js';
import { splitTemplate, topicPatternProblem } from '../workflow/topics.js';

export interface TargetChoices {
  source?: string;
  sink?: string;
  broker?: string;
  topic?: string;
  resultsTopic?: string;
  resultsFile?: string;
  audit?: 'auto' | 'results' | 'counts';
  allowRemote?: boolean;
}

export type MqttAddress = { type: 'mqtt'; broker: string; topic: string };
type ResultsAddress = MqttAddress | { type: 'file'; path: string };

export interface Target {
  workflow: string;
  source: ListedSource;
  input: MqttAddress | { type: 'http'; url: string };
  /** Left out: only the runtime's counts are compared. */
  results?: ResultsAddress;
  /** Every sink that the test's records can reach. */
  sinks: string[];
}

const isLocal = (url: URL): boolean => isLoopback(url.hostname.replace(/^\[|\]$/g, ''));
const names = (nodes: ListedConnector[]): string => nodes.map(({ name }) => name).join(', ') || 'none';
const refusal = (message: string, hint?: string): ContraflowError =>
  new ContraflowError('BAD_REQUEST', { message, hint });

export function checkIsLocal(what: string, url: URL, { allowRemote }: TargetChoices): void {
  if (allowRemote || isLocal(url)) return;
  throw refusal(`The ${what} at ${url.host} is not on this machine`, 'If it is yours to load, add --allow-remote.');
}

export function chooseTarget(list: ConnectorList, runtime: URL, choices: TargetChoices): Target {
  const source = chooseSource(list, choices);
  const sinks = list.sinks.filter(({ sources }) => sources.includes(source.name));
  const brokerOf = (node: ListedConnector): string | undefined =>
    choices.broker && (node.broker === source.broker || !source.broker) ? choices.broker : seenFromHere(node, runtime);
  const mqtt = (node: ListedConnector, topic: string): MqttAddress => {
    const broker = brokerOf(node);
    if (!broker || !URL.canParse(broker) || !new URL(broker).hostname) {
      throw refusal(`No usable address for the broker of "${node.name}"`, 'Give one, as in --broker mqtt://HOST:1883.');
    }
    checkIsLocal('broker', new URL(broker), choices);
    const problem = topicPatternProblem(topic);
    if (problem) throw refusal(`The topic "${topic}" is not valid: ${problem}`);
    return { type: 'mqtt', broker, topic };
  };
  const isReadable = (sink: ListedSink): boolean => {
    // Only one file of JSON lines can be followed.
    if (sink.path) return isLocal(runtime) && !/\{|\.(csv|tsv|parquet)$/i.test(sink.path);
    const broker = sink.topics && brokerOf(sink);
    return !!broker && URL.canParse(broker) && (choices.allowRemote || isLocal(new URL(broker)));
  };
  const results = (): ResultsAddress | undefined => {
    if (choices.audit === 'counts') return undefined;
    if (choices.resultsFile) return { type: 'file', path: choices.resultsFile };
    const readable = sinks.filter(isReadable);
    const sink = choices.sink ? readable.find(({ name }) => name === choices.sink) : readable[0];
    if (!sink && choices.sink) {
      const hint = `MQTT and file sinks of "${source.name}" that can be read from here: ${names(readable)}.`;
      throw refusal(`Cannot read results from "${choices.sink}"`, hint);
    }
    if (choices.resultsTopic) return mqtt(sink?.broker ? sink : source, choices.resultsTopic);
    if (sink?.path) return { type: 'file', path: sink.path };
    if (sink?.topics) return mqtt(sink, filterFor(sink.topics[0]));
    if (choices.audit !== 'results') return undefined;
    throw refusal(`No sink of "${source.name}" can be read from here`, 'Give --results-topic or --results-file.');
  };
  const input = source.topics ? mqtt(source, choices.topic ?? source.topics[0]) : ingest(runtime, list, source);
  return { workflow: list.workflow, source, input, results: results(), sinks: sinks.map(({ name }) => name) };
}

export function chooseSource({ workflow, sources }: ConnectorList, choices: TargetChoices): ListedSource {
  const live = sources.filter(({ topics, posted }) => topics ?? posted);
  const source = choices.source ? live.find(({ name }) => name === choices.source) : live[0];
  if (!source) {
    const named = choices.source ? ` named "${choices.source}"` : '';
    throw refusal(`"${workflow}" has no MQTT or HTTP source${named}`, `Those that it has: ${names(live)}.`);
  }
  if (source.profile || source.format !== 'json') {
    const message = `The source "${source.name}" reads ${source.profile ?? source.format}, and a load test sends plain JSON`;
    throw refusal(message, 'Choose another with --source, or replay a capture with `contraflow publish --rate N`.');
  }
  return source;
}

function ingest(runtime: URL, { workflow }: ConnectorList, source: ListedConnector): Target['input'] {
  if (runtime.protocol === 'https:' && !isLocal(runtime)) {
    const message = `autocannon checks no certificate, so the token is not sent through it to ${runtime.host}`;
    throw refusal(message, "Run the test on the runtime's machine, or against an MQTT source.");
  }
  const base = `${runtime.origin}${runtime.pathname.replace(/\/$/, '')}`;
  return { type: 'http', url: `${base}/ingest/${encodeURIComponent(workflow)}/${source.name}` };
}

/** The workflow gives a broker's address as the runtime's machine sees it. */
function seenFromHere({ broker, embedded }: ListedConnector, runtime: URL): string | undefined {
  if (!broker) return undefined;
  const url = new URL(broker);
  const onEveryAddress = ['0.0.0.0', '[::]'].includes(url.hostname);
  if (embedded && onEveryAddress) return `${url.protocol}//${runtime.hostname}:${url.port}`;
  return isLocal(url) && !isLocal(runtime) ? undefined : broker;
}

/** A filter for all that a sink's template can become. */
function filterFor(template: string): string {
  return template
    .split('/')
    .map((level) => (splitTemplate(level).length > 1 ? '+' : level))
    .join('/');
}
