/** The questions that a view answers. Each merges the answers of its slices, which are given oldest first. */

import { ContraflowError } from '../../base/errors.js';
import type { PageQuery, PastQuery, ViewChange, ViewChanges } from './contracts.js';
import {
  comparePlaces,
  decodePlace,
  encodePlace,
  followedBy,
  latestSeq,
  NO_STANDING,
  PLACE_BYTES,
  type Place,
  type Standing,
} from './index-entries.js';
import { filed } from './keys.js';
import type { Row, Slice } from './slice.js';

const DEFAULT_LIMIT = 1000;
/** A page ends with the record that takes it past this. */
const PAGE_BYTES = 4_000_000;
const CHANGES_AT_ONCE = 1000;
const CHANGE_BYTES = 500_000;

/** A `ViewPage`. Records are stored as JSON, and text also passes between threads far quicker than objects do. */
type PageJson = string;

export const positionOf = (slices: Slice[]): number => slices.at(-1)?.head.next ?? 0;

/** Below 0 if the key has no record. */
function latestSeqOf(slices: Slice[], name: Buffer): number {
  let standing = NO_STANDING;
  for (const slice of slices) {
    const own = slice.standing(name);
    if (own) standing = followedBy(standing, own);
  }
  return latestSeq(standing);
}

/** Those of one slice's rows that are the latest of their keys, in the order in which they came. */
export function* latestRowsIn(slices: Slice[], slice: Slice): Iterable<Row> {
  const { first, next } = slice.head;
  const all = Array.from(slice.standingsAfter(undefined), ([name]) => latestSeqOf(slices, Buffer.from(name, 'latin1')));
  for (const seq of [...new Set(all)].filter((seq) => seq >= first && seq < next).sort((a, b) => a - b))
    yield slice.row(seq);
}

/** In the order of their keys. */
export function latestPage(slices: Slice[], { key, cursor, limit = DEFAULT_LIMIT }: PageQuery): PageJson {
  if (key !== undefined) {
    const seq = latestSeqOf(slices, filed(key));
    return pageOf(slices, seq < 0 ? [] : [{ seq }], limit, () => filed(key));
  }
  const found: { seq: number; name: string }[] = [];
  let after = cursorOf(cursor, (bytes) => bytes.toString('latin1', 0, 1) === 'k' && bytes.length < 500);
  // One round is enough unless keys have expired.
  for (let more = true; more && found.length <= limit; ) {
    const standings = new Map<string, Standing>();
    for (const slice of slices) {
      for (const [name, own] of slice.standingsAfter(after, limit + 1))
        standings.set(name, followedBy(standings.get(name) ?? NO_STANDING, own));
    }
    more = standings.size > limit;
    for (const name of [...standings.keys()].sort().slice(0, limit + 1)) {
      const seq = latestSeq(standings.get(name) as Standing);
      after = Buffer.from(name, 'latin1');
      if (seq >= 0) found.push({ seq, name });
    }
  }
  return pageOf(slices, found, limit, ({ name }) => Buffer.from(name, 'latin1'));
}

/** By event time. Records of one time are in the order in which they came. */
export function pastPage(slices: Slice[], query: PastQuery): PageJson {
  const { since = -Infinity, until = Infinity, limit = DEFAULT_LIMIT } = query;
  const name = query.key === undefined ? undefined : filed(query.key);
  const sign = query.order === 'oldest' ? 1 : -1;
  const inOrder = (a: Place, b: Place): number => sign * comparePlaces(a, b);
  const [low, high] = [since, until].map((time) => ({ time, seq: -1 }));
  let [start, end] = sign > 0 ? [low, high] : [high, low];
  const bytes = cursorOf(query.cursor, ({ length }) => length === PLACE_BYTES);
  const cursor = bytes && decodePlace(bytes, PLACE_BYTES);
  if (cursor && inOrder(cursor, start) > 0) start = cursor;
  let places: Place[] = [];
  for (const slice of sign > 0 ? slices : slices.toReversed()) {
    const { times } = slice.head;
    if (!times || times[1] < since || times[0] >= until || inOrder(start, end) >= 0) continue;
    places = [...places, ...slice.places(name, start, end, limit + 1)].sort(inOrder).slice(0, limit + 1);
    if (places.length > limit) end = places[limit];
  }
  return pageOf(slices, places, limit, encodePlace);
}

/** The next few records from a position on, in the order in which they came. */
export function changesFrom(slices: Slice[], from: number, key: string | undefined): ViewChanges {
  const end = positionOf(slices);
  const whole = slices.filter(({ head }) => !head.thinned);
  const first = whole.length > 0 ? Math.max(whole[0].head.first, whole[0].floor) : end;
  // A position past the end is from before a restore, or from a view that was removed.
  const [gap, start] = [from < first || from > end, Math.min(Math.max(from, first), end)];
  const changes: ViewChange[] = [];
  const latest = new Map<string, number>();
  let [read, bytes] = [0, 0];
  for (const slice of whole.filter(({ head }) => head.next > start)) {
    for (const row of slice.rowsFrom(start)) {
      if (read++ >= CHANGES_AT_ONCE || bytes >= CHANGE_BYTES) return { changes, gap, position: row.seq };
      if (row.key === undefined || row.key !== (key ?? row.key)) continue;
      if (!latest.has(row.key)) latest.set(row.key, latestSeqOf(slices, filed(row.key)));
      changes.push({
        ...JSON.parse(slice.json(row.seq)),
        position: row.seq + 1,
        latest: latest.get(row.key) === row.seq,
      });
      bytes += row.payload.length;
    }
  }
  return { changes, gap, position: end };
}

/** More than `limit` are `found` if there is a next page. */
function pageOf<Found extends { seq: number }>(
  slices: Slice[],
  found: Found[],
  limit: number,
  cursorAfter: (last: Found) => Buffer,
): PageJson {
  const records: string[] = [];
  for (let bytes = 0; records.length < Math.min(limit, found.length) && bytes < PAGE_BYTES; ) {
    const { seq } = found[records.length];
    const json = (slices.findLast(({ head }) => head.first <= seq) as Slice).json(seq);
    records.push(json);
    bytes += json.length;
  }
  const next = records.length < found.length && cursorAfter(found[records.length - 1]).toString('base64url');
  return `{"records":[${records.join()}],${next ? `"next":"${next}",` : ''}"position":${positionOf(slices)}}`;
}

function cursorOf(text: string | undefined, fits: (bytes: Buffer) => boolean): Buffer | undefined {
  if (text === undefined) return undefined;
  const bytes = Buffer.from(text, 'base64url');
  if (fits(bytes) && bytes.toString('base64url') === text) return bytes;
  throw new ContraflowError('BAD_REQUEST', 'The cursor is not the "next" of a page of this kind');
}
