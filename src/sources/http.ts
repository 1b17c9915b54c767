/** Splits an ingest request into one message for each record, so that a bad record is one dead letter. */
import { ContraflowError, messageOf } from '../errors.js';
import { frameAll } from '../formats/framer.js';
import { jsonFramer } from '../formats/json.js';
import { isSpace, lineFramer, withoutBom } from '../formats/lines.js';
import { msgpackFramer } from '../formats/msgpack.js';
import type { RawMessage } from '../storage/entries.js';
import type { HttpSourceSpec } from '../workflow/spec.js';

export function splitIngestBody(body: Buffer, spec: HttpSourceSpec, contentType?: string): RawMessage[] {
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
  return spec.format === 'text' ? frameAll(lineFramer(), text) : splitJson(text);
}

function splitJson(body: Buffer): RawMessage[] {
  const isObject = body.find((byte) => !isSpace(byte)) === 0x7b;
  if (isObject && jsonProblem(body) === undefined) return [{ payload: body }];
  const messages = frameAll(jsonFramer, body);
  if (messages.some(({ payload, fault }) => fault === undefined && jsonProblem(payload) === undefined)) return messages;
  const problem = jsonProblem(body);
  if (problem === undefined) return messages;
  throw badRequest(`The body is not a JSON object, a JSON array or NDJSON: ${problem}`);
}

function jsonProblem(payload: RawMessage['payload']): string | undefined {
  try {
    JSON.parse(payload.toString());
    return undefined;
  } catch (error) {
    return messageOf(error);
  }
}

function splitMsgpack(body: Buffer): RawMessage[] {
  if (body.length === 0) throw badRequest('The body is empty');
  let messages: RawMessage[];
  try {
    messages = frameAll(msgpackFramer, body);
  } catch (error) {
    throw badRequest(messageOf(error));
  }
  if (messages[0]?.fault !== undefined) throw badRequest(messages[0].fault);
  return messages;
}

function badRequest(message: string): ContraflowError {
  return new ContraflowError('BAD_REQUEST', message);
}
