/** Which nodes can read a service that is about to be inserted. */
import type { DiagramNode } from '../../src/workflow/diagram.js';
import { outputName } from '../../src/workflow/graph.js';

const NAME = String.raw`(?:"[^"]+"|[\p{L}\p{N}_]+)`;
const READ = new RegExp(
  String.raw`\b(?:(?:from|join|table)\b|(?:tumble|hop|session)\s*\((?!\s*table\b))\s*(${NAME}(?:\.${NAME})?)`,
  'giu',
);

/** The outputs that a query seems to read. The parser is too large for the page, and the preview has the last word. */
export function inputsIn(sql: string): string[] {
  return [...sql.matchAll(READ)].map(([, name]) => name.replaceAll('"', ''));
}

/** `to` can take it as a further input, and `before` in place of one that they share with it. */
export function possibleReaders(nodes: DiagramNode[], inputs: string[]): Record<'to' | 'before', string[]> {
  const read = inputs.map((input) => input.toLowerCase());
  const isRead = (output: string): boolean => read.includes(output.toLowerCase());
  // Feeding one of these would make a loop.
  const upstream = new Set(nodes.filter(({ name }) => read.some((it) => it.split('.')[0] === name.toLowerCase())));
  for (const { from } of upstream) {
    for (const node of nodes) if (from.some((edge) => edge.node === node.name)) upstream.add(node);
  }
  const readers = nodes.filter((node) => node.from.length > 0 && !upstream.has(node));
  return {
    to: readers.filter(({ query }) => !query).map(({ name }) => name),
    before: readers.filter(({ from }) => from.map(outputName).some(isRead)).map(({ name }) => name),
  };
}
