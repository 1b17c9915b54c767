import type { VNode } from 'preact';
import type { Fault, ServiceStatus } from '../../src/runtime/public/handles.js';
import { amount, isFixed, percent, shortened, versionText } from '../format.js';
import { faultText, toneOfFault } from '../health.js';
import type { NodeStatus } from './figures.js';
import type { Box } from './layout.js';

interface Props {
  box: Box;
  node: NodeStatus;
  kind: string;
  limits: boolean;
  fault?: Fault;
  hasLetters: boolean;
  selected: boolean;
  onSelect(name: string): void;
}

export function GraphNode({ box, node, kind, limits, fault, hasLetters, selected, onSelect }: Props): VNode {
  const { x, y, width, height } = box;
  const flag = fault ? fault.summary.replace(/^(is|has) /, '') : limits && 'bottleneck';
  const waiting = 'pending' in node && (fault || node.pending > node.rate) ? node.pending : 0;
  return (
    <foreignObject x={x - width / 2} y={y - height / 2} width={width} height={height}>
      <button
        type="button"
        class={`node ${kind}${flag ? ` flagged ${fault ? toneOfFault(fault) : 'warn'}` : ''}`}
        aria-pressed={selected}
        title={fault ? faultText(fault, node.name) : node.name}
        onClick={() => onSelect(node.name)}
      >
        <span class="name">{node.name}</span>
        {'load' in node ? (
          <Pool service={node} />
        ) : (
          <span class="line">{waiting > 0 ? `${amount(waiting)} waiting` : `${node.type} ${kind}`}</span>
        )}
        {flag && <span class="flag">{flag}</span>}
        {hasLetters && <span class="letters" role="img" aria-label="has dead letters" title="Has dead letters" />}
      </button>
    </foreignObject>
  );
}

function Pool({ service }: { service: ServiceStatus }): VNode {
  const { version, replicas, load, pending } = service;
  return (
    <>
      <span class="line">
        <span>{shortened(versionText(version), 10)}</span>
        <span>{amount(pending)} waiting</span>
      </span>
      <span class="line">
        <span>
          <b class={replicas > 1 ? 'grown' : ''}>×{replicas}</b> {isFixed(service) ? 'fixed' : 'auto'}
        </span>
        <span class="meter">
          <span style={{ width: percent(Math.min(1, load)) }} />
        </span>
        <span class="load">{percent(load)}</span>
      </span>
    </>
  );
}
