import type { EdgeSpec } from './spec.js';

/** What an edge carries, as it is written: `speeds` or `speeds.late`. */
export function outputName({ node, output }: EdgeSpec): string {
  return output === undefined ? node : `${node}.${output}`;
}

export function inputName(edge: EdgeSpec): string {
  return edge.as ?? outputName(edge);
}
