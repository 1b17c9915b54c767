/** What a slice's indexes hold: each row's place in time, and each key's standing. */

import { filed } from './keys.js';

/** A record whose time is so far past the moment at which it was stored comes from a wrong clock. */
const AHEAD_MS = 60_000;
const NONE = -1;

/** Of one key: the row with the newest believable time, and its last row if that one's time lies ahead. */
export interface Standing {
  time: number;
  seq: number;
  ahead: number;
}

export const NO_STANDING: Standing = { time: Number.NEGATIVE_INFINITY, seq: NONE, ahead: NONE };

/** A time that lies ahead stands only until its key's next record, so it cannot pin the key. */
export function followedBy(earlier: Standing, later: Standing): Standing {
  const { time, seq } = later.seq !== NONE && later.time >= earlier.time ? later : earlier;
  return { time, seq, ahead: later.ahead };
}

export const latestSeq = ({ seq, ahead }: Standing): number => (ahead === NONE ? seq : ahead);

/** Where a row lies in time. With a `seq` below 0, it is just before every row of that time. */
export interface Place {
  time: number;
  seq: number;
}

export const PLACE_BYTES = 16;

export const comparePlaces = (a: Place, b: Place): number => (a.time === b.time ? a.seq - b.seq : a.time - b.time);

/** Bytes that sort as the places do. */
export function encodePlace({ time, seq }: Place): Buffer {
  const bytes = Buffer.allocUnsafe(seq < 0 ? 8 : PLACE_BYTES);
  bytes.writeDoubleBE(time + 0, 0);
  if (time < 0) for (let at = 0; at < 8; at++) bytes[at] ^= 0xff;
  else bytes[0] |= 0x80;
  if (seq >= 0) bytes.writeDoubleBE(seq, 8);
  return bytes;
}

const scratch = new DataView(new ArrayBuffer(PLACE_BYTES));

/** Reads the place that stops at `end`. */
export function decodePlace(bytes: Uint8Array, end: number): Place {
  const start = end - PLACE_BYTES;
  const isNegative = bytes[start] < 0x80;
  for (let at = 0; at < PLACE_BYTES; at++) scratch.setUint8(at, bytes[start + at] ^ (isNegative && at < 8 ? 0xff : 0));
  return { time: isNegative ? scratch.getFloat64(0) : -scratch.getFloat64(0) + 0, seq: scratch.getFloat64(8) };
}

/** Leaves out the rows before `floor`. */
export function standingFrom(floor: number, standing: Standing): Standing {
  const { time, seq } = standing.seq < floor ? NO_STANDING : standing;
  return { time, seq, ahead: standing.ahead < floor ? NONE : standing.ahead };
}

/** The entries of the rows that are on disk, and not yet in its indexes. */
export class PendingEntries {
  readonly places: Place[] = [];
  /** By the key's name, as Latin-1. */
  readonly keys = new Map<string, { standing: Standing; places: Place[] }>();
  private readonly names = new Map<string, string>();

  add(key: string, seq: number, time: number, storedAt: number): void {
    const name = this.names.get(key) ?? filed(key).toString('latin1');
    const ofKey = this.keys.get(name) ?? { standing: NO_STANDING, places: [] };
    if (ofKey.places.length === 0) {
      this.names.set(key, name);
      this.keys.set(name, ofKey);
    }
    const own = time > storedAt + AHEAD_MS ? { ...NO_STANDING, ahead: seq } : { time, seq, ahead: NONE };
    const place = { time, seq };
    ofKey.standing = followedBy(ofKey.standing, own);
    ofKey.places.push(place);
    this.places.push(place);
  }
}
