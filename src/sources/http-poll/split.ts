/** Cuts an answer into one message for each record, so that a repeat or a bad record stands alone. */

import { legibleBytes } from '../../base/encoding.js';
import { inDigits, MAX_RECORDS_PER_REQUEST } from '../../base/limits.js';
import type { Decoder } from '../../formats/codec.js';
import { type Framer, frameAll, isSpace, lineFramer, withoutBom } from '../../formats/framer.js';
import { jsonFramer, jsonLimitProblem, parseExactJson } from '../../formats/json.js';
import { fieldReader, isPlainRecord, isRecord } from '../../workflow/field-reader.js';
import { messageOfPayload, tryDecoding } from './repeats.js';
import type { HttpPollSpec } from './settings.js';

/** How many items of a list are tried, to see whether they are the source's records. */
const ITEMS_TRIED = 20;
const DEEPEST_LIST = 4;

/** Throws, with words that follow "The answer", if it is not the feed at all, as a login page is not. */
export function splitAnswer(body: Buffer, spec: HttpPollSpec, decoder: Decoder): Buffer[] {
  if (body.length === 0) return [];
  const start = withoutBom(body).toString('latin1', 0, 256);
  if (/^\s*<(?:!doctype html|html)/i.test(start)) throw new Error('is a web page; check "url"');
  if (spec.format === 'text') return frame(lineFramer(), withoutBom(legibleBytes(body)));
  if (spec.format === 'json') return splitJson(withoutBom(legibleBytes(body)), spec, decoder);
  if (/^[{[]\s*["{]/.test(start))
    throw new Error(`is JSON and not ${spec.format}; if it is the feed, set format: json`);
  return partsOf(body, decoder);
}

function frame<State>(framer: Framer<State>, body: Buffer): Buffer[] {
  const messages = frameAll(framer, body, MAX_RECORDS_PER_REQUEST + 1);
  return withinLimit(messages).map(({ payload }) => payload as Buffer);
}

function withinLimit<Item>(items: Item[]): Item[] {
  if (items.length <= MAX_RECORDS_PER_REQUEST) return items;
  throw new Error(`holds more than the limit of ${inDigits(MAX_RECORDS_PER_REQUEST)} records`);
}

/** The entities of a GTFS Realtime feed, or the items of a MessagePack array. */
function partsOf(body: Buffer, decoder: Decoder): Buffer[] {
  const parts = decoder.split?.(messageOfPayload(body));
  return parts ? Array.from({ length: parts.count }, (_, index) => parts.payload([index])) : [body];
}

function splitJson(body: Buffer, spec: HttpPollSpec, decoder: Decoder): Buffer[] {
  const first = body.find((byte) => !isSpace(byte));
  if (first === undefined) return [];
  if (first === 0x5b && spec.records === undefined) return frame(jsonFramer, body).map(asOneRecord);
  const answer = parse(body);
  if (answer instanceof SyntaxError) {
    const lines = frame(jsonFramer, body);
    if (lines.length > 1 && isPlainRecord(parse(lines[0]))) return lines;
    // The parser's own quotation could hold a part of a key, which nothing would hide.
    throw new Error(`is not JSON (${answer.message.replace(/, (?:\.\.\.)?".*/s, '')}); check "url" and "format"`);
  }
  if (spec.profile === 'gtfs-rt') return partsOf(body, decoder);
  const records = spec.records === undefined ? findRecords(answer, spec, decoder) : recordsAt(answer, spec.records);
  return withinLimit(records).map(encode);
}

/** Gives the `SyntaxError` if it is not JSON. */
function parse(body: Buffer): unknown {
  const text = body.toString();
  const problem = jsonLimitProblem(text);
  if (problem) throw new Error(`cannot be read: ${problem}`);
  try {
    return parseExactJson(text);
  } catch (error) {
    return error;
  }
}

const encode = (record: unknown): Buffer => asOneRecord(Buffer.from(JSON.stringify(record)));

/** The decoder takes an array for several records, so a row of values needs one more pair of brackets. */
function asOneRecord(payload: Buffer): Buffer {
  return payload[0] === 0x5b ? Buffer.from(`[${payload}]`) : payload;
}

function recordsAt(answer: unknown, path: string): unknown[] {
  const found = path === '.' ? answer : fieldReader(path)(answer);
  if (found === undefined) throw new Error(`has no "${path}", which "records" names`);
  return Array.isArray(found) ? found : found === null ? [] : [found];
}

/** An object is either one record or the wrapping of a list of them. The source's own settings tell which. */
function findRecords(answer: unknown, spec: HttpPollSpec, decoder: Decoder): unknown[] {
  const lists = listsIn(answer, '', DEEPEST_LIST);
  if (lists.length === 0) return [answer];
  const isMapped = spec.fields !== undefined || spec.profile !== undefined;
  // Of two readings of a mapped feed, the right one fills more fields.
  const fit = (value: unknown): number => {
    const record = tryDecoding(encode(value), decoder)?.records[0];
    return record === undefined ? 0 : isMapped ? Object.keys(record as object).length : 1;
  };
  const fits = lists.map(({ items }) => Math.max(0, ...items.slice(0, ITEMS_TRIED).map(fit)));
  const [best, whole] = [fits.reduce((a, b) => Math.max(a, b)), fit(answer)];
  if (whole > 0 && (isMapped ? whole >= best : namesVehicle(answer))) return [answer];
  // If no list fits, its records become dead letters that say what they lack.
  const chosen = lists.filter(({ items }, index) => items.length > 0 && fits[index] === best);
  if (chosen.length === 0) return [];
  if (best === 0 && whole > 0) return [answer];
  if (chosen.length === 1) return chosen[0].items;
  const paths = chosen.slice(0, 5).map(({ path }) => `"${path}"`);
  throw new Error(`holds the lists ${paths.join(' and ')}; set "records" to one of them, or to "." to take it whole`);
}

function namesVehicle(answer: unknown): boolean {
  const { vehicle, lat, latitude } = answer as Record<string, unknown>;
  return [vehicle, lat, latitude].some((value) => typeof value === 'string' || typeof value === 'number');
}

/** The lists that hold objects or nothing. */
export function listsIn(value: unknown, prefix: string, depth: number): { path: string; items: unknown[] }[] {
  if (!isRecord(value) || depth === 0) return [];
  return Object.entries(value).flatMap(([key, inner]) => {
    if (!Array.isArray(inner)) return listsIn(inner, `${prefix}${key}.`, depth - 1);
    return inner.length === 0 || inner.some(isRecord) ? [{ path: prefix + key, items: inner }] : [];
  });
}
