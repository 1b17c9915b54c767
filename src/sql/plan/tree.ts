/** Reads the parser's tree. */

import type { Node } from 'libpg-query';
import { QueryError } from '../expression.js';

export type NodeOf<Kind extends string> = Extract<Node, Record<Kind, unknown>>[Kind];
export type Kinds<Each = Node> = Each extends unknown ? keyof Each : never;

/** What the node holds, if it is of that kind. */
export function nodeOf<Kind extends Kinds>(kind: Kind, node: Node | undefined): NodeOf<Kind> | undefined {
  return (node as Record<Kind, NodeOf<Kind>> | undefined)?.[kind];
}

/** Every node of that kind within a part of the tree. */
export function nodesIn<Kind extends Kinds>(kind: Kind, tree: unknown): NodeOf<Kind>[] {
  const found: NodeOf<Kind>[] = [];
  const search = (holder: unknown): void => {
    if (typeof holder !== 'object' || holder === null) return;
    for (const [key, part] of Object.entries(holder)) {
      if (key === kind) found.push(part);
      search(part);
    }
  };
  search(tree);
  return found;
}

export const wordsOf = (nodes: Node[] = []): string[] => nodes.map((node) => nodeOf('String', node)?.sval ?? '*');

/** Where a part of the tree begins in the text. */
export function startOf(tree: unknown): number | undefined {
  if (typeof tree !== 'object' || tree === null) return undefined;
  const all = Object.entries(tree).flatMap(([key, part]) => (key === 'location' ? part : startOf(part)) ?? []);
  return all.length > 0 ? all.reduce((a, b) => Math.min(a, b)) : undefined;
}

export function refuse(message: string, where: unknown, hint?: string): never {
  throw new QueryError(message, typeof where === 'number' ? where : startOf(where), hint);
}
