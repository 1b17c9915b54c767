/** MQTT's own topic filters, in which braces mean nothing. */
import { MAX_TOPIC_BYTES } from '../../workflow/topics.js';

export function isValidFilter(filter: string): boolean {
  const levels = filter.split('/');
  const isSound = (level: string, at: number): boolean =>
    level === '+' || (level === '#' && at === levels.length - 1) || !/[+#\0]/.test(level);
  return filter !== '' && levels.every(isSound);
}

/** Bytes that were not UTF-8 grow when they are decoded, so a topic that came in a packet may not fit in one. */
export function isValidTopic(topic: string): boolean {
  return topic !== '' && !/[+#\0]/.test(topic) && Buffer.byteLength(topic) <= MAX_TOPIC_BYTES;
}

/** Whether `filter` matches every topic that `inner` does. A topic is a filter that matches only itself. */
export function covers(filter: string, inner: string): boolean {
  if (inner.startsWith('$') && /^[+#]/.test(filter)) return false;
  const [levels, innerLevels] = [filter.split('/'), inner.split('/')];
  for (const [at, level] of levels.entries()) {
    if (level === '#') return true;
    const other = innerLevels[at];
    if (other === undefined || other === '#' || (level !== '+' && level !== other)) return false;
  }
  return levels.length === innerLevels.length;
}

interface Level<K, V> {
  below: Map<string, Level<K, V>>;
  entries: Map<K, V>;
}

const newLevel = <K, V>(): Level<K, V> => ({ below: new Map(), entries: new Map() });

/** Finds the filters that match a topic, in a time that does not grow with those that do not. */
export class FilterTree<K, V> {
  private readonly root = newLevel<K, V>();

  set(filter: string, key: K, value: V): void {
    let level = this.root;
    for (const name of filter.split('/')) {
      const next = level.below.get(name) ?? newLevel();
      level.below.set(name, next);
      level = next;
    }
    level.entries.set(key, value);
  }

  delete(filter: string, key: K): void {
    const names = filter.split('/');
    const path = this.pathTo(names);
    path[names.length]?.entries.delete(key);
    for (let depth = path.length - 1; depth > 0; depth--) {
      if (path[depth].entries.size + path[depth].below.size === 0) path[depth - 1].below.delete(names[depth - 1]);
    }
  }

  /** The keys with exactly this filter. */
  keysOf(filter: string): Iterable<K> {
    const names = filter.split('/');
    return this.pathTo(names)[names.length]?.entries.keys() ?? [];
  }

  match(topic: string): [K, V][] {
    const found: [K, V][] = [];
    if (this.root.below.size === 0) return found;
    const take = (level: Level<K, V> | undefined): void => {
      for (const entry of level?.entries ?? []) found.push(entry);
    };
    let levels = [this.root];
    for (const [at, name] of topic.split('/').entries()) {
      const wildcardsMatch = at > 0 || !name.startsWith('$');
      const next: Level<K, V>[] = [];
      for (const { below } of levels) {
        if (wildcardsMatch) take(below.get('#'));
        for (const level of [below.get(name), wildcardsMatch && below.get('+')]) if (level) next.push(level);
      }
      levels = next;
    }
    for (const level of levels) {
      take(level);
      take(level.below.get('#'));
    }
    return found;
  }

  /** The root, and as many of the named levels as exist. */
  private pathTo(names: string[]): Level<K, V>[] {
    const path = [this.root];
    for (const name of names) {
      const next = path[path.length - 1].below.get(name);
      if (!next) break;
      path.push(next);
    }
    return path;
  }
}
