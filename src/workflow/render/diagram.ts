/** What every format draws. It holds names and counts but no settings, as those may be secret. */
import { percent, sharedBy } from '../edges.js';
import { rangeText } from '../plan-diff.js';
import type { EdgeSpec, WorkflowSpec } from '../spec.js';

export interface DiagramNode {
  name: string;
  kind: 'source' | 'service' | 'sink';
  /** The lines below its name. */
  details: string[];
  from: EdgeSpec[];
  /** 0 for a source or a sink. */
  replicas: number;
}

export interface Diagram {
  name: string;
  nodes: DiagramNode[];
}

export interface Arrow {
  /** Indices of nodes, which serve as ids: a name may be a keyword of the format. */
  from: number;
  to: number;
  label: string;
  /** It carries a side output. */
  side: boolean;
}

/** `running` gives each service's replicas now. Without it, a pool has the fewest that it may have. */
export function diagramOf(spec: WorkflowSpec, running?: Record<string, number>): Diagram {
  const sources = Object.entries(spec.sources).map(
    ([name, { type }]): DiagramNode => ({ name, kind: 'source', details: [type], from: [], replicas: 0 }),
  );
  const services = Object.entries(spec.services).map(([name, { from, replicas: range, site }]): DiagramNode => {
    const size = `replicas: ${running?.[name] ?? rangeText(range)}`;
    const details = site === undefined ? [size] : [size, `site: ${site}`];
    return { name, kind: 'service', details, from, replicas: running?.[name] ?? range?.min ?? 1 };
  });
  const sinks = Object.entries(spec.sinks).map(
    ([name, { type, from }]): DiagramNode => ({ name, kind: 'sink', details: [type], from, replicas: 0 }),
  );
  return { name: spec.name, nodes: [...sources, ...services, ...sinks] };
}

export function arrowsOf({ nodes }: Diagram): Arrow[] {
  const indices = new Map(nodes.map(({ name }, index) => [name, index]));
  return nodes.flatMap(({ from }, to) =>
    from.map((edge) => {
      const share = edge.share && `${percent(edge.share)} by ${sharedBy(edge)}`;
      const label = [edge.output, edge.as && `as ${edge.as}`, share].filter(Boolean).join(', ');
      return { from: indices.get(edge.node) as number, to, label, side: edge.output !== undefined };
    }),
  );
}

/** No format can show a control character, and XML cannot hold one. */
export function visible(text: string): string {
  return text.toWellFormed().replace(/[\p{Cc}\uFFFE\uFFFF]/gu, ' ');
}
