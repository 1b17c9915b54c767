/**
 * A record's path starts with its place in the journal, and a new or restored journal gives out places that another
 * has used. So the ids that sinks send end in a random tag, which changes wherever a journal goes its own way.
 */
import { randomBytes } from 'node:crypto';

export interface IdTag {
  /** The first journal entry that it is for. */
  from: number;
  tag: string;
}

/** `tags` with a new one for the entries from `from` on. */
export function withNewTag(tags: IdTag[] | undefined, from: number): IdTag[] {
  return [...(tags ?? []), { from, tag: randomBytes(5).toString('hex') }];
}

/** Entries before the first tag were journalled in format 1, and keep the ids that they had. */
export function taggedId(id: string, tags: IdTag[]): string {
  for (let at = tags.length - 1; at >= 0; at--) {
    const { from, tag } = tags[at];
    if (from === 1 || from <= Number.parseInt(id, 10)) return `${id}~${tag}`;
  }
  return id;
}
