import type {
  Fault,
  ServiceStatus,
  SinkStatus,
  SourceStatus,
  TableStatus,
  WorkflowStatus,
} from '../../src/runtime/public/handles.js';
import type { DiagramNode } from '../../src/workflow/diagram.js';
import type { EdgeSpec } from '../../src/workflow/spec.js';
import { percent } from '../format.js';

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

const HOLDING_UP: Fault['kind'][] = ['service-stuck', 'sink-failing', 'pool-at-maximum', 'behind'];

/** What records are piling up in front of, if anything. */
export function bottleneckOf(status: WorkflowStatus): { node?: string; text: string } {
  const fault = status.faults?.find(({ kind, node }) => node !== undefined && HOLDING_UP.includes(kind));
  if (fault) return { node: fault.node, text: `Bottleneck: ${fault.node} ${fault.summary}` };
  const top = busiest(status);
  const load = top && `${top.service.name}, at ${percent(top.service.load)} load`;
  if (top?.limits) return { node: top.service.name, text: `Bottleneck: ${load}` };
  const verdict =
    (status.lagMs ?? 0) > BEHIND_MS ? 'Records are waiting, and no service is at full load' : 'No bottleneck';
  return { text: load ? `${verdict}. Busiest: ${load}` : verdict };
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
