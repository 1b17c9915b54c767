import type {
  ServiceStatus,
  SinkStatus,
  SourceStatus,
  TableStatus,
  WorkflowStatus,
} from '../../src/runtime/public/handles.js';
import type { DiagramNode } from '../../src/workflow/diagram.js';
import type { EdgeSpec } from '../../src/workflow/spec.js';

const SATURATED = 0.85;
const BEHIND_MS = 2000;

export type NodeStatus = SourceStatus | TableStatus | ServiceStatus | SinkStatus;

export function nodesOf({ sources, tables = [], services, sinks }: WorkflowStatus): NodeStatus[] {
  return [...sources, ...tables, ...services, ...sinks];
}

/** The busiest service, and whether it holds the workflow back. */
export function busiest({
  services,
  lagMs = 0,
}: WorkflowStatus): { service: ServiceStatus; limits: boolean } | undefined {
  const [service] = services.toSorted((a, b) => b.load - a.load);
  if (!service || service.load < 0.05) return undefined;
  return { service, limits: service.load >= SATURATED || (lagMs > BEHIND_MS && service.load >= 0.5) };
}

/** Counts are kept by node, so a side output's rate is what the reader's other inputs leave unexplained. */
export function edgeRate(
  edge: EdgeSpec,
  reader: DiagramNode,
  readerRate: number,
  outRates: Record<string, number>,
): number | undefined {
  const mainRate = ({ node, share = 1 }: EdgeSpec): number => (outRates[node] ?? 0) * share;
  if (edge.output === undefined) return mainRate(edge);
  const others = reader.from.filter((other) => other !== edge);
  if (others.some(({ output }) => output !== undefined)) return undefined;
  return Math.max(0, readerRate - others.reduce((sum, other) => sum + mainRate(other), 0));
}
