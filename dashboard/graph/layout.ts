import { Graph, layout, type Point } from '@dagrejs/dagre';
import type { Diagram, DiagramNode } from '../../src/workflow/diagram.js';

export interface Box extends Point {
  width: number;
  height: number;
}

export interface Drawing {
  width: number;
  height: number;
  boxes: Map<string, Box>;
  /** By `edgeId`. */
  edges: Map<string, { path: string; label: Point }>;
}

/** `input` is the index of an edge, or the name of a table. */
export const edgeId = (reader: string, input: number | string): string => `${reader} ${input}`;

function sizeOf({ kind, name }: DiagramNode): Pick<Box, 'width' | 'height'> {
  if (kind === 'service') return { width: Math.max(156, Math.min(name.length, 28) * 6.5 + 22), height: 56 };
  return { width: Math.max(104, Math.min(name.length, 22) * 7.5 + 30), height: 36 };
}

export function draw({ nodes }: Diagram): Drawing {
  const graph = new Graph({ multigraph: true });
  graph.setGraph({ rankdir: 'TB', nodesep: 14, edgesep: 10, ranksep: 26, marginx: 12, marginy: 14 });
  // With a prefix, because the library keeps nodes in plain objects.
  const id = (name: string): string => `node ${name}`;
  for (const node of nodes) graph.setNode(id(node.name), sizeOf(node));
  for (const { name, from, tables = [] } of nodes) {
    for (const [index, edge] of from.entries()) {
      const label = { width: edge.output ? 96 : 44, height: 14, labelpos: 'c' };
      graph.setEdge(id(edge.node), id(name), label, edgeId(name, index));
    }
    for (const table of tables) graph.setEdge(id(table), id(name), {}, edgeId(name, table));
  }
  layout(graph);
  const edges: Drawing['edges'] = new Map();
  for (const edge of graph.edges()) {
    const { points, x, y } = graph.edge(edge);
    const [start, end] = [port(graph.node(edge.v), points[1], 1), port(graph.node(edge.w), points.at(-2), -1)];
    edges.set(edge.name as string, { path: curve([start, ...points.slice(1, -1), end]), label: { x, y } });
  }
  const { width, height } = graph.graph();
  return { width, height, edges, boxes: new Map(nodes.map(({ name }) => [name, graph.node(id(name))])) };
}

/** A point on the bottom or top of a box, on the side that the edge comes from. */
function port({ x, y, width, height }: Box, towards: Point, side: 1 | -1): Point {
  const reach = width / 2 - 18;
  return { x: x + Math.max(-reach, Math.min(reach, (towards.x - x) / 2)), y: y + (side * height) / 2 };
}

function curve(points: Point[]): string {
  const steps = points.slice(1).map((to, index) => {
    const from = points[index];
    const middle = (from.y + to.y) / 2;
    return `C${from.x},${middle} ${to.x},${middle} ${to.x},${to.y}`;
  });
  return `M${points[0].x},${points[0].y}${steps.join('')}`;
}
