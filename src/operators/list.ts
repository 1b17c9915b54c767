/**
 * A list for state, which is never altered: an edit gives a new list, and shares all but a little with the old one.
 * A short list is an array. A long one is a tree of arrays in memory, and is stored and shown as one array.
 */

export type List<T> = readonly T[] | Branch<T>;

/** The most items in an array, and parts in a branch, after an edit. */
const WIDTH = 64;

// Registered, so that a program that holds two copies of this package knows the other's lists.
const BRANCH: unique symbol = Symbol.for('contraflow.list');

export class Branch<T> {
  readonly length: number;

  constructor(readonly parts: readonly List<T>[]) {
    this.length = parts.reduce((total, part) => total + part.length, 0);
  }

  get [BRANCH](): true {
    return true;
  }
}

export const EMPTY_LIST: readonly never[] = Object.freeze([]);

export const isBranch = (value: unknown): value is Branch<unknown> =>
  typeof value === 'object' && value !== null && BRANCH in value;

export const isArray = <T>(list: List<T>): list is readonly T[] => Array.isArray(list);

/** As with an array's brackets, it is undefined outside the list. */
export function itemAt<T>(list: List<T>, index: number): T {
  if (isArray(list)) return list[index];
  let [at, rest] = [0, index];
  while (at < list.parts.length - 1 && rest >= list.parts[at].length) rest -= list.parts[at++].length;
  return itemAt(list.parts[at], rest);
}

/** How many items pass the test, in a list that has all of those first. It searches by halves. */
export function countWhile<T>(list: List<T>, test: (item: T) => boolean): number {
  if (isArray(list)) return leading(list, test);
  const begun = leading(list.parts, (part) => test(itemAt(part, 0)));
  let count = 0;
  for (let at = 0; at < begun - 1; at++) count += list.parts[at].length;
  return begun === 0 ? 0 : count + countWhile(list.parts[begun - 1], test);
}

function leading<T>(items: readonly T[], test: (item: T) => boolean): number {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (test(items[middle])) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** The items from `start` up to `end`, in a new array. */
export function toArray<T>(list: List<T>, start = 0, end: number = list.length): T[] {
  if (isArray(list)) return list.slice(start, end);
  const items: T[] = [];
  const gather = (node: List<T>, first: number): void => {
    if (first >= end || first + node.length <= start) return;
    if (isArray(node)) {
      for (let at = Math.max(0, start - first); at < node.length && first + at < end; at++) items.push(node[at]);
      return;
    }
    let offset = first;
    for (const part of node.parts) {
      gather(part, offset);
      offset += part.length;
    }
  };
  gather(list, 0);
  return items;
}

/** The list with `items` in place of those from `start` up to `end`. */
export function replaced<T>(list: List<T>, start: number, end: number, items: readonly T[] = EMPTY_LIST): List<T> {
  if (start === end && items.length === 0) return list;
  if (isArray(list) && list.length <= WIDTH && items.length === end - start && end <= list.length) {
    // A window does this at every record, and `toSpliced` takes several times as long.
    const copy = [...list];
    for (let at = 0; at < items.length; at++) copy[start + at] = items[at];
    return copy;
  }
  if (isArray(list) && list.length + items.length <= WIDTH) return list.toSpliced(start, end - start, ...items);
  let nodes = edited(list, start, end, items);
  while (nodes.length > 1) nodes = branches(nodes);
  let root: List<T> = nodes[0] ?? [];
  while (!isArray(root) && root.parts.length === 1) root = root.parts[0];
  return root;
}

export function inserted<T>(list: List<T>, index: number, item: T): List<T> {
  return isArray(list) && list.length < WIDTH ? list.toSpliced(index, 0, item) : replaced(list, index, index, [item]);
}

/** It costs as much as the shorter of the two. */
export function concatenated<T>(first: List<T>, second: List<T>): List<T> {
  if (first.length < second.length) return replaced(second, 0, 0, toArray(first));
  return replaced(first, first.length, first.length, toArray(second));
}

/** The nodes that take this one's place: none if it was emptied, and several if it outgrew the width. */
function edited<T>(node: List<T>, start: number, end: number, items: readonly T[]): List<T>[] {
  if (isArray(node)) return chunks(node.slice(0, start).concat(items, node.slice(end)));
  const parts: List<T>[] = [];
  let [offset, unplaced] = [0, items];
  for (const part of node.parts) {
    const [from, to] = [Math.max(0, start - offset), Math.min(part.length, end - offset)];
    offset += part.length;
    if (from < to || (unplaced.length > 0 && from === to)) {
      for (const piece of edited(part, from, to, unplaced)) parts.push(piece);
      unplaced = EMPTY_LIST;
    } else parts.push(part);
  }
  return branches(parts);
}

function branches<T>(nodes: List<T>[]): Branch<T>[] {
  return chunks(nodes).map((parts) => new Branch(parts));
}

function chunks<T>(all: T[]): T[][] {
  if (all.length <= WIDTH) return all.length > 0 ? [all] : [];
  const size = Math.ceil(all.length / Math.ceil(all.length / WIDTH));
  return Array.from({ length: Math.ceil(all.length / size) }, (_, at) => all.slice(at * size, (at + 1) * size));
}
