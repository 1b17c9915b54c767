import type { KafkaConnectionSpec, MqttConnectionSpec, PayloadFormat, Pinnable } from './connection-spec.js';
import type { FieldMap, FieldSpec } from './field-spec.js';

export type FileFormat = PayloadFormat | 'ndjson' | 'csv' | 'capture' | 'gpx' | 'nmea' | 'protobuf';

export const DEFAULT_LATENESS_MS = 5000;

export type DateOrder = 'dmy' | 'mdy' | 'ymd';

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
  /** How far the watermark trails the newest event time. */
  lateness: number;
  /** An event time this far ahead of arrival, and of most senders, makes a dead letter. */
  maxAhead: number;
  /** After this long with no message, the source's windows close provisionally. */
  idleTimeout: number;
  dedupe?: string[];
  /** How long `dedupe` remembers a message. */
  dedupeFor: number;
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

export interface FileSourceSpec extends Omit<SourceBase, 'lateness'> {
  type: 'file';
  format: FileFormat;
  /** A file, or a glob. */
  path: string;
  /** Left out: the rows are put in order of time, and the watermark trails by the default. */
  lateness?: number;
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
