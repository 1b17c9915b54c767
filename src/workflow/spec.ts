/**
 * A workflow after validation: plain JSON data, with defaults filled in, durations in milliseconds and paths absolute.
 * Nodes keep the order in which they were written.
 */
export interface WorkflowSpec {
  name: string;
  /** Where the embedded broker listens, if a source or sink uses it. */
  broker: BrokerSpec;
  sources: Record<string, SourceSpec>;
  services: Record<string, ServiceSpec>;
  sinks: Record<string, SinkSpec>;
}

export interface BrokerSpec {
  host: string;
  port: number;
}

/** One entry of a `from` list. */
export interface EdgeSpec {
  node: string;
  /** A side output of that service, such as `late`. */
  output?: string;
  /** The name by which the reader knows this input. Left out: as it is written, such as `speeds.late`. */
  as?: string;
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
}

export type PayloadFormat = 'json' | 'msgpack' | 'text';
export type FileFormat = PayloadFormat | 'ndjson' | 'csv' | 'capture';

interface SourceBase {
  profile?: string;
  /** Set by a profile whose feed sends one field a message. */
  assemble?: boolean;
  /** The event-time field. With neither this nor a profile, event time is arrival time. */
  time?: string;
  /** For timestamps that carry no zone. Left out: UTC. */
  timezone?: string;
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
  format: PayloadFormat;
  /** Filters in which `{name}` is a `+` whose value becomes a field. */
  topic: string[];
  /** How long the broker keeps the session while the runtime is away; 0 is a clean session. */
  sessionExpiry: number;
}

export interface HttpSourceSpec extends SourceBase {
  type: 'http';
  format: PayloadFormat;
}

export interface FileSourceSpec extends SourceBase {
  type: 'file';
  format: FileFormat;
  path: string;
  /** For a capture: filters as in an MQTT source. */
  topic?: string[];
}

export type SourceSpec = MqttSourceSpec | HttpSourceSpec | FileSourceSpec;

export interface MqttSinkSpec extends MqttConnectionSpec {
  type: 'mqtt';
  from: EdgeSpec[];
  format: PayloadFormat;
  /** `{field}` is filled from the record. */
  topic: string;
  retain: boolean;
}

export interface FileSinkSpec {
  type: 'file';
  from: EdgeSpec[];
  path: string;
}

export interface StdoutSinkSpec {
  type: 'stdout';
  from: EdgeSpec[];
}

export type SinkSpec = MqttSinkSpec | FileSinkSpec | StdoutSinkSpec;
