import type { VNode } from 'preact';
import { VERBS } from '../changes/requests.js';
import { amount, duration, percent, poolText } from '../format.js';
import { type NodeStatus, nodesOf } from '../graph/figures.js';
import { faultText } from '../health.js';
import { Empty, Problems } from '../parts.js';
import { Code, useRunningCode } from './code.js';
import type { PanelProps } from './inspector.js';

type Fact = [label: string, value: string];

export function Details(props: PanelProps): VNode {
  const node = nodesOf(props.live.status).find(({ name }) => name === props.selected);
  if (!node) return <Empty title="Nothing is selected">Choose a source, service or sink in the graph.</Empty>;
  return <NodeDetails key={node.name} node={node} {...props} />;
}

function NodeDetails({ api, live: { status }, node, onChange }: PanelProps & { node: NodeStatus }): VNode {
  const { name: service } = node;
  const isService = 'load' in node;
  const code = useRunningCode(api, isService && onChange ? service : undefined, status.revision);
  const faults = status.faults?.filter((fault) => fault.node === service) ?? [];
  const verbs = isService ? (['deploy', 'rollback', 'scale', 'remove'] as const) : [];
  return (
    <div class="stack">
      <h3>{service}</h3>
      {onChange && (
        <div class="toolbar">
          {verbs.map((verb) => (
            <button
              key={verb}
              type="button"
              class={verb === 'deploy' ? 'primary' : ''}
              hidden={verb === 'rollback' && code.value && code.value.previous === undefined}
              onClick={() => onChange({ verb, service })}
            >
              {VERBS[verb]}
            </button>
          ))}
          <button type="button" onClick={() => onChange({ verb: 'insert', service, query: true })}>
            Add a query
          </button>
        </div>
      )}
      {faults.map((fault) => (
        <Problems
          key={fault.kind}
          mild={fault.severity === 'warning'}
          problems={[{ message: faultText(fault, service) }]}
        />
      ))}
      <Problems mild problems={node.warnings?.map((message) => ({ message }))} />
      <dl>
        {factsOf(node).map(([label, value]) => (
          <div key={label}>
            <dt>{label}</dt>
            <dd>{value}</dd>
          </div>
        ))}
      </dl>
      <Problems problems={code.error?.problems} />
      {code.value && <Code code={code.value} />}
      {isService && !onChange && <p class="muted">Its code and params are shown only to the full token.</p>}
    </div>
  );
}

function factsOf(node: NodeStatus): Fact[] {
  if ('rows' in node) {
    const read = node.ageMs === undefined ? 'not yet' : `${duration(node.ageMs)} ago`;
    return [
      ['Type', node.type],
      ['Rows', amount(node.rows)],
      ['Version', String(node.version)],
      ['Read', read],
    ];
  }
  const each = (counts: Record<string, number>, label: string): Fact[] =>
    Object.entries(counts).map(([name, count]) => [`${label} ${name}`, amount(count)]);
  const facts: Fact[] = [
    ['Rate', `${amount(node.rate)}/s`],
    ['In', amount(node.in)],
    ['Out', amount(node.out)],
    ['Waiting', amount(node.pending)],
  ];
  if ('load' in node) {
    const { version, replicas, booting, load, keys, sites = {}, hotKey, outsideLimit } = node;
    facts.push(['Version', version], ['Replicas', `${replicas}${booting ? ` (${booting} booting)` : ''}`]);
    facts.push(
      ['Pool', poolText(node)],
      ['Load', percent(load)],
      ['Keys', amount(keys)],
      ...each(sites, 'Replicas at'),
    );
    if (hotKey) facts.push(['Hot key', `${hotKey.key}, ${percent(hotKey.share)}`]);
    if (outsideLimit) facts.push(['Limit outside', `${amount(outsideLimit.perSecond)}/s`]);
  } else facts.push(['Type', node.type]);
  if ('lagMs' in node) facts.push(['Lag', duration(node.lagMs)]);
  if ('connected' in node) facts.push(['Connected', node.connected ? 'yes' : 'no']);
  return [...facts, ...each(node.skipped, 'Skipped:'), ...each(node.deadLetters, 'Ever failed:')];
}
