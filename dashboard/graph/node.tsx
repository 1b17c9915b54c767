import type { VNode } from 'preact';
import type { ServiceStatus } from '../../src/runtime/public/handles.js';
import { amount, percent, shortened } from '../format.js';
import type { NodeStatus } from './figures.js';
import type { Box } from './layout.js';

interface Props {
  box: Box;
  node: NodeStatus;
  kind: string;
  limits: boolean;
  selected: boolean;
  onSelect(name: string): void;
}

export function GraphNode({ box: { x, y, width, height }, node, kind, limits, selected, onSelect }: Props): VNode {
  const failing =
    ('problem' in node && !!node.problem) || ('deadLetters' in node && Object.keys(node.deadLetters).length > 0);
  return (
    <foreignObject x={x - width / 2} y={y - height / 2} width={width} height={height}>
      <button
        type="button"
        class={`node ${kind}${limits ? ' limits' : ''}`}
        aria-pressed={selected}
        title={node.name}
        onClick={() => onSelect(node.name)}
      >
        <span class="name">{node.name}</span>
        {'load' in node ? (
          <Pool service={node} />
        ) : (
          <span class="line">
            {node.type} {kind}
          </span>
        )}
        {limits && <span class="flag">bottleneck</span>}
        {failing && <span class="fault" role="img" aria-label="has failures" title="Has a problem or dead letters" />}
      </button>
    </foreignObject>
  );
}

function Pool({ service: { version, replicas, load, pending } }: { service: ServiceStatus }): VNode {
  return (
    <>
      <span class="line">
        <span>
          v{shortened(version, 7)} <b class={replicas > 1 ? 'grown' : ''}>×{replicas}</b>
        </span>
        <span>{amount(pending)} waiting</span>
      </span>
      <span class="line">
        <span class="meter">
          <span style={{ width: percent(Math.min(1, load)) }} />
        </span>
        <span class="load">{percent(load)}</span>
      </span>
    </>
  );
}
