/** Keys are hashed into key groups, the unit in which state is stored and moved between replicas. */

/** Keys are hashed into this many groups. Stored state depends on it, so it can never change. */
export const KEY_GROUPS = 128;

/** Holds broadcast state. Every worker of a pool has a copy, and the owner of group 0 saves it. */
export const BROADCAST_GROUP = KEY_GROUPS;

/** FNV-1a with a final mix. Stored state depends on it, so it can never change. */
export function hash32(text: string, seed = 0x811c9dc5): number {
  let hash = seed;
  for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x01000193);
  hash = Math.imul(hash ^ (hash >>> 16), 0x85ebca6b);
  hash = Math.imul(hash ^ (hash >>> 13), 0xc2b2ae35);
  return (hash ^ (hash >>> 16)) >>> 0;
}

export function groupOf(key: string): number {
  return hash32(key) % KEY_GROUPS;
}

/** Wide enough to stand for the key in a path. */
export function hash52(key: string): number {
  return (hash32(key, 0x9e3779b9) >>> 12) * 2 ** 32 + hash32(key);
}
