/** The limits on what devices and deployments bring. docs/limits.md states them, and a test keeps the two alike. */

const MIB = 2 ** 20;

/** One MQTT message, one record of an HTTP body, or one line, row or item of a file. */
export const MAX_PAYLOAD_BYTES = 16 * MIB;
/** What a dead letter keeps of a payload that is too large. */
export const SAMPLE_BYTES = 1024;
/** Any MQTT packet but a PUBLISH. */
export const MAX_CONTROL_PACKET_BYTES = MIB;
/** What the embedded broker holds in memory: for all its clients together, but for one client's subscriptions. */
export const MAX_QUEUED_BYTES = 32 * MIB;
export const MAX_OFFLINE_SESSION_BYTES = 32 * MIB;
export const MAX_RETAINED_BYTES = 32 * MIB;
export const MAX_CONNECTIONS_BYTES = 256 * MIB;
export const MAX_SUBSCRIPTION_BYTES = 2 * MIB;
/** A table's rows, as JSON. Each worker that reads it holds a copy. */
export const MAX_TABLE_BYTES = 200_000_000;
/** Holds for an HTTP body as sent, and again once it is unpacked. */
export const MAX_BODY_BYTES = 32 * MIB;
export const MAX_RECORDS_PER_REQUEST = 500_000;
/** Also the fixed limit of protobuf's own libraries. */
export const MAX_NESTING = 100;
/** Of a record that a service emits, and of its state. Packing and JSON recurse, and overflow the stack at a few thousand. */
export const MAX_VALUE_NESTING = 1000;
/** An empty object takes one byte to send and some sixty to hold, so size alone does not bound memory. */
export const MAX_PAYLOAD_VALUES = 2_000_000;
export const MAX_CSV_CELLS = 250_000;
export const MAX_KEY_LENGTH = 4096;
export const DEFAULT_MAX_KEYS = 2_000_000;
/** A Map holds no more than 2^24 entries. */
export const HIGHEST_MAX_KEYS = 16_000_000;
/** What one RxJS operator may hold for one key: values in a buffer, and groups, distinct values or inner subscriptions. */
export const MAX_BUFFERED = 100_000;
export const MAX_MEMBERS = 1_000_000;
export const MAX_INNER_DEPTH = 100;
export const MAX_SKIP_REASONS = 200;
export const MAX_REASON_LENGTH = 200;
/** Of one node's warnings, and again of the causes of its dead letters. */
export const MAX_FINDINGS = 20;
export const MAX_FINDING_LENGTH = 500;
/** What each source remembers, to know a repeat: packets of one MQTT session, sessions, and `Idempotency-Key`s. */
export const MAX_REMEMBERED_PACKETS = 32_768;
export const MAX_REMEMBERED_SENDERS = 100_000;
export const MAX_REMEMBERED_REQUESTS = 100_000;
/** Code and source map together. It leaves room in a request's body for the escapes of JSON. */
export const MAX_BUNDLE_BYTES = 24 * MIB;

export const inMib = (bytes: number): string => `${bytes / MIB} MiB`;
// Not toLocaleString, which loads megabytes of locale data.
export const inDigits = (count: number): string => String(count).replace(/\B(?=(\d{3})+$)/g, ',');

export const TOO_DEEP = `The payload is nested deeper than the limit of ${MAX_NESTING} levels`;
export const TOO_MANY_VALUES = `The payload holds more than the limit of ${inDigits(MAX_PAYLOAD_VALUES)} values`;
export const TOO_MANY_CELLS = `The row has more than the limit of ${inDigits(MAX_CSV_CELLS)} cells`;

export function tooLarge(what: string): string {
  return `${what} is larger than the limit of ${inMib(MAX_PAYLOAD_BYTES)}`;
}
