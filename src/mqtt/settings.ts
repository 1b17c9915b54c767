/** The settings of the MQTT source and sink, and what the two declare alike. */

import { TLS_PATHS, type TlsSpec, tlsSettings } from '../http/tls.js';
import { duration, integer, type Refuse, scalar, text } from '../workflow/schema/values.js';
import type { CommonSinkSpec, CommonSourceSpec, PayloadFormat, Traits } from '../workflow/spec.js';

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
  tls?: TlsSpec;
}

export interface MqttSourceSpec extends CommonSourceSpec, MqttConnectionSpec {
  /** Filters in which `{name}` is a `+` whose value becomes a field. */
  topic: string[];
  /** How long the broker keeps the session while the runtime is away; 0 is a clean session. */
  sessionExpiry: number;
}

export interface MqttSinkSpec extends CommonSinkSpec, MqttConnectionSpec {
  format: PayloadFormat;
  /** `{field}` is filled from the record. */
  topic: string;
  retain: boolean;
}

const PLAIN_SCHEMES = ['mqtt', 'tcp', 'ws'];
const SECURE_SCHEMES = ['mqtts', 'ssl', 'tls', 'wss'];
const URL_FORM = 'an address such as mqtt://host:1883, mqtts://host:8883, ws://host/mqtt or wss://host/mqtt';

function schemeOf(url: unknown): string {
  const parsed = typeof url === 'string' && URL.canParse(url) ? new URL(url) : undefined;
  return parsed?.hostname ? parsed.protocol.slice(0, -1) : '';
}

// The message leaves the address out, since it may hold a password.
const url = scalar(URL_FORM, (value, refuse) =>
  [...PLAIN_SCHEMES, ...SECURE_SCHEMES].includes(schemeOf(value))
    ? value.trim()
    : refuse('is not the address of an MQTT broker', `It takes ${URL_FORM}.`),
);

const version = scalar('3.1.1 or 5', (value) => {
  if (value === '5' || value === '5.0') return '5' as const;
  // 4 is the protocol's own number for 3.1.1.
  return value === '3.1.1' || value === '4' ? ('3.1.1' as const) : undefined;
});

export const mqttConnection = {
  url: url.optional(),
  username: text().optional(),
  password: text().optional(),
  clientId: text().optional(),
  version: version.optional(),
  qos: integer(0, 1, '0 or 1')
    .transform((qos) => qos as 0 | 1)
    .prefault('1'),
  keepalive: duration('65535s').prefault('30s'),
  tls: tlsSettings.optional(),
};

export function mqttConnectionRules(given: Record<string, unknown>, refuse: Refuse): void {
  if (given.tls && (given.url === undefined || PLAIN_SCHEMES.includes(schemeOf(given.url)))) {
    refuse('is set, but the connection is not encrypted', 'Give a url that starts with mqtts:// or wss://.', ['tls']);
  }
}

export const MQTT_DOCS = {
  url: 'The broker. Left out: the embedded one.',
  username: 'For the broker.',
  password: 'For the broker; best read from an environment variable.',
  clientId: 'Left out: a stable id.',
  version: 'Of MQTT. Left out: 5, else 3.1.1.',
  qos: 'At 0, messages can be lost on the way.',
  keepalive: 'How often a quiet connection is checked.',
  'tls.ca': 'The authority to trust.',
  'tls.servername': "The name that the broker's certificate must have.",
  'tls.rejectUnauthorized': "False accepts any broker's certificate.",
};

export const MQTT_TRAITS: Traits = {
  secrets: ['password'],
  paths: TLS_PATHS,
  fallback: { setting: 'url', to: 'embedded-broker' },
  connection: ['url', 'username', 'password', 'clientId', 'version', 'keepalive', 'tls', 'sessionExpiry'],
};
