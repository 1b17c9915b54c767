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

/** A time and a `seq`, in 16 bytes that sort as they do. */
export function placeOf(time: number, seq: number): Buffer {
  const place = Buffer.allocUnsafe(16);
  place.writeDoubleBE(time + 0, 0);
  if (time < 0) for (let at = 0; at < 8; at++) place[at] ^= 0xff;
  else place[0] |= 0x80;
  place.writeDoubleBE(seq, 8);
  return place;
}

export const seqAt = (place: Buffer): number => place.readDoubleBE(8);

/** Leaves out the rows before `floor`. */
export function standingFrom(floor: number, { time, seq, ahead }: Standing): Standing {
  return { ...(seq < floor ? NO_STANDING : { time, seq }), ahead: ahead < floor ? NONE : ahead };
}

/** The entries of the rows that are on disk, and not yet in its indexes. */
export class PendingEntries {
  readonly places: Buffer[] = [];
  /** By the key's name, as Latin-1. */
  readonly keys = new Map<string, { standing: Standing; places: Buffer[] }>();
  private readonly names = new Map<string, string>();

  add(key: string, seq: number, time: number, storedAt: number): void {
    const name = this.names.get(key) ?? filed(key).toString('latin1');
    const ofKey = this.keys.get(name) ?? { standing: NO_STANDING, places: [] };
    if (ofKey.places.length === 0) {
      this.names.set(key, name);
      this.keys.set(name, ofKey);
    }
    const own = time > storedAt + AHEAD_MS ? { ...NO_STANDING, ahead: seq } : { time, seq, ahead: NONE };
    const place = placeOf(time, seq);
    ofKey.standing = followedBy(ofKey.standing, own);
    ofKey.places.push(place);
    this.places.push(place);
  }
}
