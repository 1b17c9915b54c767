/**
 * A workflow after validation: plain JSON data, with defaults filled in, durations in milliseconds and paths absolute.
 * Nodes keep the order in which they were written.
 */

import type { Problem } from '../base/errors.js';
import type { FieldMap, FieldSpec } from './feeds.js';

export type { FieldMap, FieldSpec, FixField, ValueType } from './feeds.js';

export interface WorkflowSpec {
  name: string;
  /** Where the embedded broker listens, if a source or sink uses it. */
  broker: BrokerSpec;
  /** How many milliseconds the runtime may spend on batching. Left out: the default. */
  latency?: number;
  storage: StorageSpec;
  /** `schedulingOf` gives the defaults if it is left out. */
  scheduling?: SchedulingSpec;
  /** Each node reads it from its own file, so it is no part of a plan. */
  cluster?: ClusterSpec;
  sources: Record<string, SourceSpec>;
  /** Left out if it has none. */
  tables?: Record<string, TableSpec>;
  services: Record<string, ServiceSpec>;
  sinks: Record<string, SinkSpec>;
  /** Set only at a start: why some of the user's own connectors did not load. Such a spec never becomes a plan. */
  unloaded?: Problem[];
}

export interface ClusterSpec extends KafkaConnectionSpec {
  /** Begins the name of each of its topics, groups and transactions. */
  prefix: string;
  partitions: number;
  /** Left out: 3, or as many as there are brokers. */
  replication?: number;
  /** How long Kafka keeps the journal, outboxes and dead letters. */
  retention: number;
  /** By site. A node takes them from its own file alone. */
  providers?: Record<string, ProviderSpec>;
}

/** Sizes are in bytes. */
export interface Budget {
  size: number;
  /** `drop-unreadable` is for dead letters only. */
  whenFull: 'push-back' | 'drop-oldest' | 'drop-unreadable';
}

export interface StorageSpec {
  journal: Budget;
  /** For each sink. */
  outbox: Budget;
  deadLetters: Budget;
  bundles: number;
  /** For how long the journal is kept once it is processed, in milliseconds. Left out: as `historyOf` says. */
  history?: number;
  /** The longest that an acknowledgement waits for its sync, in milliseconds. */
  syncInterval: number;
}

export interface SchedulingSpec {
  /** The name of a built-in scheduler, or the path of a module. */
  scheduler: string;
  /** That module, once it is compiled. It is stored with the plan, so a later edit of the file changes nothing unasked. */
  bundle?: { file: string; code: string; map: string };
  params: Record<string, unknown>;
  objective?: ObjectiveSpec;
  /** The workflow's weight when capacity is short. */
  priority: number;
  policy: 'burst' | 'cost' | 'conserve' | 'resilience';
  /** Cents a second. */
  budget?: number;
  /** The first is home. None: this machine alone. */
  sites: Record<string, SiteSpec>;
}

/** The longest that a message may wait, or the fewest records a second that must be taken while any wait. */
export type ObjectiveSpec = { lag: number; throughput?: undefined } | { throughput: number; lag?: undefined };

export interface SiteSpec {
  /** How many replicas it holds, for all workflows together. Left out: any number. */
  slots?: number;
  /** Cents a second for one replica. */
  price: number;
  boot: number;
  /** Cents for each megabyte that leaves it. */
  egress: number;
}

export interface BrokerSpec {
  host: string;
  port: number;
  /** The paths of PEM files. Left out: plain TCP. */
  tls?: { cert: string; key: string };
  /** By name. Text is the user's password. Left out: anyone may connect, publish and subscribe. */
  users?: Record<string, string | BrokerUser>;
}

/** In its filters, `{user}` stands for the user's name. */
export interface BrokerUser {
  password: string;
  /** Left out: where a source listens and no sink publishes. */
  publish?: string[];
  /** Left out: nothing. */
  subscribe?: string[];
}

export interface ReplicaRange {
  min: number;
  max: number;
}

/** Where a service's code comes from. Exactly one of `module`, `use` and `sql` is set. */
export interface CodeOrigin {
  /** A file of TypeScript, JavaScript or SQL. */
  module?: string;
  use?: string;
  sql?: string;
  /** A module whose exports a query can call. */
  functions?: string;
}

/** The built-in service whose params are SQL. */
export const ALERT = 'alert';

export const isSqlFile = (file: unknown): boolean => /\.sql$/i.test(String(file));

/** Its inputs and tables follow from its text. An alert's tables do. */
export const isQuery = ({ module, use, sql }: CodeOrigin): boolean =>
  sql !== undefined || use === ALERT || isSqlFile(module);

export const codeOriginOf = ({ module, use, sql, functions }: CodeOrigin): CodeOrigin => ({
  module,
  use,
  sql,
  functions,
});

export interface ServiceSpec extends CodeOrigin {
  from: EdgeSpec[];
  params: Record<string, unknown>;
  /** The names of the tables that it reads. */
  tables?: string[];
  /** A fixed number has `min` equal to `max`. Left out: the scheduler decides. */
  replicas?: ReplicaRange;
  /** How many keys may hold state. Left out: `DEFAULT_MAX_KEYS`. */
  maxKeys?: number;
  /** The site that it is pinned to. Left out: it is movable. */
  site?: string;
}

interface Provided {
  /** Of each node. */
  slots: number;
  /** How long a node may take to come up, beyond its site's `boot`. */
  timeout: number;
}

export interface ProcessProviderSpec extends Provided {
  type: 'process';
  workers: number;
}

export interface CommandProviderSpec extends Provided {
  type: 'command';
  start: string;
  stop: string;
}

/** It has exactly one of `statefulSet` and `deployment`. */
export interface KubernetesProviderSpec extends Provided {
  type: 'kubernetes';
  namespace?: string;
  statefulSet?: string;
  deployment?: string;
  /** As written: a relative path starts from the workflow's folder. */
  kubeconfig?: string;
  context?: string;
}

/** How the scheduler gets more nodes at a site. */
export type ProviderSpec = ProcessProviderSpec | CommandProviderSpec | KubernetesProviderSpec;

/**
 * `input` is a file or glob that must exist, and `tls` a PEM file. `output` is a file that nothing else in the workflow
 * may use. `any` is not checked. `librdkafka` is a map of that library's settings, of which some name files.
 */
export type PathKind = 'input' | 'output' | 'tls' | 'any' | 'librdkafka';

/** Traits are plain data, so that a worker thread has them without loading the connector. Most name a setting. */
export interface Traits {
  /** The settings whose whole value is a secret. Usual names, such as `password`, count without being listed. */
  secrets?: readonly string[];
  /** The settings that are paths from the workflow's folder. A nested one is written `tls.ca`. */
  paths?: Readonly<Record<string, PathKind>>;
  /** For built-in connectors: the settings that hold the user's own data. They are read as a service's params are. */
  freeForm?: readonly string[];
  /** For built-in connectors: when `setting` is left out, it uses the embedded MQTT broker or the cluster's Kafka. */
  fallback?: { setting: string; to: 'embedded-broker' | 'cluster' };
  /** For built-in connectors: the settings that a scratch copy drops to move it to the embedded broker. */
  connection?: readonly string[];
}

export interface SourceTraits extends Traits {
  /** It has an end, and its `open` gives a `Reader`. */
  finite?: boolean;
  /** For built-in connectors: the API's ingest route feeds it. */
  posted?: boolean;
  /** No other type of source can read its position. This always holds for a user's own source. */
  ownPosition?: boolean;
  /** When one of these settings changes, its position means nothing any more, and it starts afresh. */
  positionDependsOn?: readonly string[];
  /** The setting with topic filters, whose `{name}` levels become fields of each record. */
  topics?: string;
  /** The setting that names the field which is given each message's whole topic, such as a Kafka key. */
  keyField?: string;
}

export interface SinkTraits extends Traits {
  /**
   * Gives each record a `route`. The setting holds a template such as `alerts/{vehicle}`, the name of a field, or the
   * template of a file's path. With `time`, the route is the record's event time in epoch milliseconds.
   */
  route?: { setting: string; holds: 'template' | 'field' | 'path' } | { setting?: undefined; holds: 'time' };
  /** The setting that chooses `json`, `msgpack` or `text` for each record's payload. Left out: JSON. */
  payloadFormat?: string;
  /** For built-in connectors: its settings are a `ViewSpec`, and the runtime keeps its records for the API. */
  view?: boolean;
}

export const VIEW_CONTENTS = ['positions', 'alerts', 'trips'] as const;
export type ViewContent = (typeof VIEW_CONTENTS)[number];

export interface ViewSpec extends CommonSinkSpec {
  key: string[];
  /** In milliseconds, and in bytes. */
  keep: number;
  size: number;
  show?: ViewContent;
}

/** A user's own connector, compiled. It is stored with the plan, so every node and restart runs the same code. */
export interface ConnectorBundle {
  file: string;
  code: string;
  map: string;
}

/** What every source, table and sink has. A connector's further settings are declared with its code. */
export interface ConnectorSpec<T extends Traits = Traits> {
  /** The name of a built-in connector or of a package, or the absolute path of a module. */
  type: string;
  /** In a cluster, only the nodes of that site connect to it. */
  site?: string;
  /** Loading a workflow gives these two to a user's own connector. Its settings stay as they were written. */
  traits?: T;
  bundle?: ConnectorBundle;
}

export type PayloadFormat = 'json' | 'msgpack' | 'text';
export type FileFormat = PayloadFormat | 'ndjson' | 'csv' | 'capture' | 'gpx' | 'nmea' | 'protobuf';
export type DateOrder = 'dmy' | 'mdy' | 'ymd';

export const DEFAULT_LATENESS_MS = 5000;

export interface ProtoSchema {
  /** The full name of the type that each payload holds. */
  message: string;
  /** In the JSON form of protobufjs. */
  types: object;
}

export interface CommonSourceSpec extends ConnectorSpec<SourceTraits> {
  format: FileFormat;
  profile?: string;
  /** Makes a `VehicleFix` of a feed that has no profile. */
  fields?: FieldMap;
  /** Set by a profile whose feed sends one field a message, or repeats its positions. */
  assemble?: boolean;
  /** For protobuf: the path of the .proto file, and the message in it. Loading the workflow compiles them to `schema`. */
  proto?: string;
  message?: string;
  schema?: ProtoSchema;
  /** A plain proto3 field that was not sent is read as its zero value, and not as absent. */
  protoDefaults?: boolean;
  /** The event-time field. `usesArrivalTime` tells whether a source has none. */
  time?: string | FieldSpec;
  /** Set by the test kit, where a time such as 0 or 1000 is epoch seconds and needs no `unit`. */
  madeUpTimes?: boolean;
  /** For timestamps that carry no zone. Left out: UTC. */
  timezone?: string;
  /** For dates such as 01/02/2026. Left out: those that could be either are refused. */
  dateOrder?: DateOrder;
  /** The decimal mark of numbers written as text. Left out: a point, or in CSV what the file shows. */
  decimal?: '.' | ',';
  /** How far the watermark trails the newest event time. A file may leave it out, and is then sorted first. */
  lateness?: number;
  /** An event time this far ahead of arrival, and of most senders, makes a dead letter. */
  maxAhead: number;
  /** After this long with no message, the source's windows close provisionally. */
  idleTimeout: number;
  dedupe?: string[];
  /** How long `dedupe` remembers a message. */
  dedupeFor: number;
}

/** One entry of a `from` list. */
export interface EdgeSpec {
  node: string;
  /** A side output of that service, such as `late`. */
  output?: string;
  /** The name by which the reader knows this input. Left out: as it is written, such as `speeds.late`. */
  as?: string;
  /** The part of the output that this reader takes, above 0 and at most 1. Left out: all of it. */
  share?: number;
  /** The field whose value decides which share a record falls in. Left out: `vehicle`. */
  by?: string;
}

export interface CommonSinkSpec extends ConnectorSpec<SinkTraits> {
  from: EdgeSpec[];
}

export interface CommonTableSpec extends ConnectorSpec {
  /** The field that tells its rows apart. Left out: the keys that its reader gives, or else `id`. */
  key?: string;
  /** The pause between two reads. */
  every: number;
}

/** The second half of the union lets a program write a connector's further settings. */
export type SourceSpec = CommonSourceSpec | (CommonSourceSpec & Record<string, unknown>);
export type TableSpec = CommonTableSpec | (CommonTableSpec & Record<string, unknown>);
export type SinkSpec = CommonSinkSpec | (CommonSinkSpec & Record<string, unknown>);

/** A source whose messages the readers in `formats/` cut from files. */
export interface FileSourceSpec extends CommonSourceSpec {
  /** A file, or a glob. */
  path: string;
  /** For a capture: filters as in an MQTT source. */
  topic?: string[];
  /** For CSV: whether a row names the columns. Left out: what the file shows. */
  header?: boolean;
  /** For CSV: one character. Left out: what the file shows. */
  delimiter?: string;
}

export interface KafkaConnectionSpec {
  brokers: string[];
  /** librdkafka's own, such as those for TLS and SASL. */
  settings: Record<string, string>;
}

export const latencyOf = ({ latency = 100 }: WorkflowSpec): number => latency;

/** A query's text says what it reads. An alert is planned as a query is, but has a `from`. */
export const namesItsInputs = (service: ServiceSpec): boolean => isQuery(service) && service.use !== ALERT;
