/** Seeded random numbers, so that a plan or a simulation can be repeated. */

export type Random = () => number;

/** A Weyl sequence through MurmurHash3's finaliser. */
export function seeded(seed: number): Random {
  let state = seed | 0;
  return () => {
    state = (state + 0x9e3779b9) | 0;
    let bits = Math.imul(state ^ (state >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
  };
}

export const anyOf = <T>(items: T[], random: Random): T => items[Math.floor(random() * items.length)];
