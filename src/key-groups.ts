/** Keys are hashed into this many groups. Stored state depends on it, so it can never change. */
export const KEY_GROUPS = 128;
