import type { KafkaConnectionSpec, MqttConnectionSpec, PayloadFormat, Pinnable } from './connection-spec.js';
import type { EdgeSpec } from './spec.js';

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
