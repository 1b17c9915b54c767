/**
 * A workflow after validation: plain JSON data, with defaults filled in, durations in milliseconds and paths absolute.
 * Nodes keep the order in which they were written.
 */
import type { ProviderSpec } from './provider-spec.js';
export interface WorkflowSpec {
  name: string;
  /** Where the embedded broker listens, if a source or sink uses it. */
  broker: BrokerSpec;
  storage: StorageSpec;
  /** `schedulingOf` gives the defaults if it is left out. */
  scheduling?: SchedulingSpec;
  /** Each node reads it from its own file, so it is no part of a plan. */
  cluster?: ClusterSpec;
  sources: Record<string, SourceSpec>;
  services: Record<string, ServiceSpec>;
  sinks: Record<string, SinkSpec>;
}

export interface KafkaConnectionSpec {
  brokers: string[];
  /** librdkafka's own, such as those for TLS and SASL. */
  settings: Record<string, string>;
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

/** In a cluster, only the nodes of that site connect to it. */
interface Pinnable {
  site?: string;
}

/** Sizes are in bytes. */
export interface Budget {
  size: number;
  whenFull: 'push-back' | 'drop-oldest';
}

export interface StorageSpec {
  journal: Budget;
  /** For each sink. */
  outbox: Budget;
  deadLetters: Budget;
  bundles: number;
  /** How long messages gather for one sync of the journal, in milliseconds. */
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
  /** Passwords by user name. Left out: anyone may connect. */
  users?: Record<string, string>;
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

export interface ReplicaRange {
  min: number;
  max: number;
}

/** Exactly one of `module` and `use` is set. */
export interface ServiceSpec {
  from: EdgeSpec[];
  module?: string;
  use?: string;
  params: Record<string, unknown>;
  /** A fixed number has `min` equal to `max`. Left out: the scheduler decides. */
  replicas?: ReplicaRange;
  /** How many keys may hold state. Left out: `DEFAULT_MAX_KEYS`. */
  maxKeys?: number;
  /** The site that it is pinned to. Left out: it is movable. */
  site?: string;
}

export type PayloadFormat = 'json' | 'msgpack' | 'text';
export type FileFormat = PayloadFormat | 'ndjson' | 'csv' | 'capture';

export type FixField =
  | 'vehicle'
  | 'time'
  | 'lat'
  | 'lon'
  | 'speed'
  | 'heading'
  | 'acceleration'
  | 'odometer'
  | 'kind'
  | 'route'
  | 'ignition';

export interface FieldSpec {
  /** A name, a dotted path, or a column's index from 0. */
  from: string;
  /** A key of the field's `UNITS`. Left out: the unit of `VehicleFix`; for a time, any timestamp. */
  unit?: string;
}

export type FieldMap = { vehicle: FieldSpec } & Partial<Record<FixField, FieldSpec>>;
export type DateOrder = 'dmy' | 'mdy';

export interface ProtoSchema {
  /** The full name of the type that each payload holds. */
  message: string;
  /** In the JSON form of protobufjs. */
  types: object;
}

interface SourceBase extends Pinnable {
  profile?: string;
  /** Makes a `VehicleFix` of a feed that has no profile. */
  fields?: FieldMap;
  /** Set by a profile whose feed sends one field a message. */
  assemble?: boolean;
  /** For protobuf: the .proto file and the message in it, as written. Loading the workflow compiles them to `schema`. */
  proto?: string;
  message?: string;
  schema?: ProtoSchema;
  /** A plain proto3 field that was not sent is read as its zero value, and not as absent. */
  protoDefaults?: boolean;
  /** The event-time field. `usesArrivalTime` tells whether a source has none. */
  time?: string;
  /** For timestamps that carry no zone. Left out: UTC. */
  timezone?: string;
  /** For dates such as 01/02/2026. Left out: those that could be either are refused. */
  dateOrder?: DateOrder;
  /** The decimal mark of numbers written as text. Left out: a point, or in CSV what the file shows. */
  decimal?: '.' | ',';
  /** How far the watermark trails the newest event time. */
  lateness: number;
  /** An event time further than this ahead of arrival makes a dead letter. */
  maxAhead: number;
  /** After this long with no message, the source stops holding the watermark back. */
  idleTimeout: number;
  dedupe?: string[];
  /** How long `dedupe` remembers a message. */
  dedupeFor: number;
}

export interface MqttConnectionSpec {
  /** Left out: the embedded broker. */
  url?: string;
  username?: string;
  password?: string;
  clientId?: string;
  /** Left out: 5, or 3.1.1 if the broker refuses that. */
  version?: '3.1.1' | '5';
  qos: 0 | 1;
  keepalive: number;
  /** `ca`, `cert` and `key` are paths of PEM files. */
  tls?: { ca?: string; cert?: string; key?: string; servername?: string; rejectUnauthorized?: boolean };
}

export interface MqttSourceSpec extends SourceBase, MqttConnectionSpec {
  type: 'mqtt';
  format: PayloadFormat | 'protobuf';
  /** Filters in which `{name}` is a `+` whose value becomes a field. */
  topic: string[];
  /** How long the broker keeps the session while the runtime is away; 0 is a clean session. */
  sessionExpiry: number;
}

export interface HttpSourceSpec extends SourceBase {
  type: 'http';
  format: PayloadFormat | 'protobuf';
}

export interface FileSourceSpec extends SourceBase {
  type: 'file';
  format: FileFormat;
  path: string;
  /** For a capture: filters as in an MQTT source. */
  topic?: string[];
  /** For CSV: whether a row names the columns. Left out: what the file shows. */
  header?: boolean;
  /** For CSV: one character. Left out: what the file shows. */
  delimiter?: string;
}

/** With no `brokers`, it is on the cluster's Kafka. */
export interface KafkaSourceSpec extends SourceBase, Partial<KafkaConnectionSpec> {
  type: 'kafka';
  format: PayloadFormat | 'protobuf';
  topic: string[];
  /** Where it begins in a topic that it has never read. */
  start: 'earliest' | 'latest';
  /** The field that is given the message's key. */
  key?: string;
}

export type SourceSpec = MqttSourceSpec | HttpSourceSpec | FileSourceSpec | KafkaSourceSpec;

export interface MqttSinkSpec extends MqttConnectionSpec, Pinnable {
  type: 'mqtt';
  from: EdgeSpec[];
  format: PayloadFormat;
  /** `{field}` is filled from the record. */
  topic: string;
  retain: boolean;
}

export interface HttpSinkSpec extends Pinnable {
  type: 'http';
  from: EdgeSpec[];
  url: string;
  method: 'POST' | 'PUT' | 'PATCH';
  headers: Record<string, string>;
  /** `record` sends one record a request. */
  body: 'array' | 'ndjson' | 'record';
  /** The most records in one request. */
  batchSize: number;
  /** Sends each record as `{ id, record }`, in place of listing the ids in a header. */
  envelope: boolean;
  timeout: number;
}

export interface FileSinkSpec extends Pinnable {
  type: 'file';
  from: EdgeSpec[];
  path: string;
}

/** With no `brokers`, it is on the cluster's Kafka. */
export interface KafkaSinkSpec extends Partial<KafkaConnectionSpec>, Pinnable {
  type: 'kafka';
  from: EdgeSpec[];
  topic: string;
  /** The field whose value is the message's key. Left out: it has none. */
  key?: string;
  format: PayloadFormat;
}

export interface StdoutSinkSpec extends Pinnable {
  type: 'stdout';
  from: EdgeSpec[];
}

export type SinkSpec = MqttSinkSpec | HttpSinkSpec | FileSinkSpec | StdoutSinkSpec | KafkaSinkSpec;
