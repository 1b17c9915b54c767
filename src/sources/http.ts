/**
 * The HTTP source. It has nothing to connect to: the API's ingest route feeds it. A request is split into one message
 * for each record, so that a bad record is one dead letter.
 */

import { createHash } from 'node:crypto';
import { ContraflowError, messageOf } from '../base/errors.js';
import {
  inDigits,
  MAX_PAYLOAD_BYTES,
  MAX_PAYLOAD_VALUES,
  MAX_RECORDS_PER_REQUEST,
  SAMPLE_BYTES,
  tooLarge,
} from '../base/limits.js';
import { defineSource } from '../connector/define.js';
import { type Framer, frameAll, isSpace, lineFramer, withoutBom } from '../formats/framer.js';
import { jsonFramer, jsonLimitProblem } from '../formats/json.js';
import { msgpackFramer } from '../formats/msgpack.js';
import { BODY_BYTES, KEY_BYTES } from '../runtime/io/once/source-notes.js';
import type { RequestKey } from '../runtime/public/handles.js';
import type { RawMessage } from '../storage/entries.js';
import { profileFacts } from '../workflow/feeds.js';
import { messageSourceRules, payloadKeys, sourceKeys, withFormat } from '../workflow/schema/nodes.js';
import { mapping, oneOf, type Refuse } from '../workflow/schema/values.js';
import type { SourceSpec } from '../workflow/spec.js';

/** The rules of a source whose messages have no topic. */
export function topiclessRules(given: Record<string, unknown>, refuse: Refuse): void {
  messageSourceRules(given, refuse);
  if (profileFacts(given.profile)?.inParts) {
    refuse('needs topics', 'Use it on an MQTT source or a capture.', ['profile']);
  }
}

export const httpSource = defineSource({
  description: 'Takes the messages that are posted to /ingest/WORKFLOW/SOURCE.',
  settings: mapping({ type: oneOf(['http']), ...payloadKeys, ...sourceKeys }, topiclessRules).transform(withFormat),
  posted: true,
  open: () => ({ start: (inlet) => inlet.connected(true) }),
});

/** A body whose first records are all unreadable is refused. Trying every one would stall the main thread. */
const RECORDS_TRIED = 1000;

export function splitIngestBody(body: Buffer, spec: SourceSpec, contentType?: string): RawMessage[] {
  const messages = split(body, spec, contentType);
  if (messages.length > MAX_RECORDS_PER_REQUEST) {
    const limit = inDigits(MAX_RECORDS_PER_REQUEST);
    throw new ContraflowError('TOO_LARGE', `The body holds more than the limit of ${limit} records; send it in parts`);
  }
  return messages.map((message) =>
    message.payload.length > MAX_PAYLOAD_BYTES
      ? { payload: message.payload.slice(0, SAMPLE_BYTES), fault: tooLarge('The record') }
      : message,
  );
}

/** The header is a quoted string by its specification, and many clients send it bare. A key holds for one source. */
export function requestKeyOf(
  header: string | string[] | undefined,
  source: string,
  body: Buffer,
): RequestKey | undefined {
  if (header === undefined) return undefined;
  const key = String(header).replace(/^"(.*)"$/, '$1');
  if (key === '')
    throw badRequest('The Idempotency-Key header is empty; give it a value such as a UUID, or leave it out');
  const digest = (content: string | Buffer, bytes: number): string =>
    createHash('sha256').update(content).digest().toString('hex', 0, bytes);
  return { key: digest(JSON.stringify([source, key]), KEY_BYTES), body: digest(body, BODY_BYTES) };
}

function frame<State>(framer: Framer<State>, body: Buffer): RawMessage[] {
  return frameAll(framer, body, MAX_RECORDS_PER_REQUEST + 1);
}

function split(body: Buffer, spec: SourceSpec, contentType?: string): RawMessage[] {
  if (spec.format === 'protobuf') {
    if (body.length === 0) throw badRequest('The body is empty');
    return [{ payload: body }];
  }
  if (spec.format === 'msgpack') return splitMsgpack(body);
  if (contentType && /msgpack|multipart\//i.test(contentType)) {
    throw badRequest(`The body is ${contentType.split(';')[0]}, but the source's format is ${spec.format}`);
  }
  const text = withoutBom(body);
  if (text.every(isSpace)) throw badRequest('The body is empty');
  return spec.format === 'text' ? frame(lineFramer(), text) : splitJson(text);
}

/**
 * The answer needs the number of records and whether any is JSON. Brackets and line ends give the first. For the
 * second it is nearly always enough to check the syntax of the first record. The workers decode the stored bytes.
 */
function splitJson(body: Buffer): RawMessage[] {
  const messages = frame(jsonFramer, body);
  if (messages.length > 0 && isJson(messages[0])) return messages;
  // One object over several lines, the first of which ends in a brace, is framed as lines.
  if (messages.length > 1 && isOneObject(body)) return [{ payload: body }];
  const isSound = ({ payload, fault }: RawMessage): boolean => fault === undefined && !syntaxProblem(payload);
  if (messages.slice(0, RECORDS_TRIED).some(isSound)) return messages;
  const problem = syntaxProblem(body);
  if (problem === undefined) return messages;
  throw badRequest(`The body is not a JSON object, a JSON array or NDJSON: ${problem}`);
}

function isJson({ payload, fault }: RawMessage): boolean {
  const text = fault === undefined ? textWithinLimits(payload) : undefined;
  return text !== undefined && !parseProblem(text);
}

function isOneObject(body: Buffer): boolean {
  if (body.length > MAX_PAYLOAD_BYTES || body.find((byte) => !isSpace(byte)) !== 0x7b) return false;
  const text = body.toString();
  // Short text is safe to parse however deep it is.
  return (text.length <= MAX_PAYLOAD_VALUES || !jsonLimitProblem(text)) && !parseProblem(text);
}

function syntaxProblem(payload: RawMessage['payload']): string | undefined {
  const text = textWithinLimits(payload);
  return text === undefined ? undefined : parseProblem(text);
}

/** What is past a limit is not parsed here. It becomes a dead letter that names the limit. */
function textWithinLimits(payload: RawMessage['payload']): string | undefined {
  if (payload.length > MAX_PAYLOAD_BYTES) return undefined;
  const text = payload.toString();
  return jsonLimitProblem(text) ? undefined : text;
}

function parseProblem(text: string): string | undefined {
  try {
    JSON.parse(text);
    return undefined;
  } catch (error) {
    return messageOf(error);
  }
}

function splitMsgpack(body: Buffer): RawMessage[] {
  if (body.length === 0) throw badRequest('The body is empty');
  let messages: RawMessage[];
  try {
    messages = frame(msgpackFramer, body);
  } catch (error) {
    throw badRequest(messageOf(error));
  }
  if (messages[0]?.fault !== undefined) throw badRequest(messages[0].fault);
  return messages;
}

function badRequest(message: string): ContraflowError {
  return new ContraflowError('BAD_REQUEST', message);
}
