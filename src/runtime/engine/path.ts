/**
 * The rule: a record's path alone decides its order and its id, so neither depends on replicas, workers or epochs.
 *
 *   from a message:  seq, hop, hop, ...
 *   from a timer:    seq of the tick, timer mark, time, key hash, emission index, hop, hop, ...
 *
 * A hop packs a node and an emission index. Paths compare element by element, a prefix first. Deeper nodes have
 * smaller hops, which keeps a node's output sorted when one of its inputs is derived from another. Deeper nodes have
 * larger timer marks, since a node fires its timers after it has taken the output of those upstream.
 */

const EMISSIONS = 2 ** 24;
const NODES = 2 ** 19;
const DEPTHS = 2 ** 10;

export interface PathNode {
  id: number;
  depth: number;
}

/** Add the emission index to it. */
export function hopBase({ id, depth }: PathNode): number {
  return ((DEPTHS - 1 - depth) * NODES + id) * EMISSIONS;
}

/** Negative, to tell it from a hop. */
export function timerMark({ id, depth }: PathNode): number {
  return (depth - DEPTHS) * NODES + id;
}

export function pathId(path: ArrayLike<number>, start = 0, end = path.length): string {
  let id = `${path[start]}`;
  for (let at = start + 1; at < end; at++) {
    const step = path[at];
    if (step >= 0) {
      const node = Math.floor(step / EMISSIONS);
      id += `-${node % NODES}.${step - node * EMISSIONS}`;
    } else {
      id += `-${(step + DEPTHS * NODES) % NODES}t${path[at + 1]}.${path[at + 2].toString(36)}.${path[at + 3]}`;
      at += 3;
    }
  }
  return id;
}
