/** The settings that sources and sinks share. */

export type PayloadFormat = 'json' | 'msgpack' | 'text';

/** In a cluster, only the nodes of that site connect to it. */
export interface Pinnable {
  site?: string;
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

export interface KafkaConnectionSpec {
  brokers: string[];
  /** librdkafka's own, such as those for TLS and SASL. */
  settings: Record<string, string>;
}
