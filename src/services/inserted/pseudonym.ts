import { createHmac } from 'node:crypto';

const REMEMBERED = 10_000;

/** Gives the first 64 bits of an id's HMAC-SHA-256, in hex. A plain hash of a number plate is undone by trying them all. */
export function pseudonyms(secret: string): (id: string) => string {
  // Only a cache: the answer does not depend on it.
  const known = new Map<string, string>();
  return (id) => {
    let pseudonym = known.get(id);
    if (pseudonym === undefined) {
      if (known.size >= REMEMBERED) known.clear();
      pseudonym = createHmac('sha256', secret).update(id).digest('hex').slice(0, 16);
      known.set(id, pseudonym);
    }
    return pseudonym;
  };
}
