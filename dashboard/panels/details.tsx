import type { VNode } from 'preact';
import { VERBS } from '../changes/requests.js';
import { amount, duration, percent } from '../format.js';
import { type NodeStatus, nodesOf } from '../graph/figures.js';
import { Empty, Problems } from '../parts.js';
import type { PanelProps } from './inspector.js';

type Fact = [label: string, value: string];

export function Details({ live: { status }, selected, onChange }: PanelProps): VNode {
  const node = nodesOf(status).find(({ name }) => name === selected);
  if (!node) return <Empty title="Nothing is selected">Choose a source, service or sink in the graph.</Empty>;
  return (
    <div class="stack">
      <div class="toolbar">
        <h3>{node.name}</h3>
        {onChange &&
          'load' in node &&
          (['deploy', 'rollback', 'scale', 'remove'] as const).map((verb) => (
            <button key={verb} type="button" onClick={() => onChange({ verb, service: node.name })}>
              {VERBS[verb]}
            </button>
          ))}
      </div>
      {'problem' in node && node.problem && <Problems problems={[{ message: node.problem }]} />}
      <dl>
        {factsOf(node).map(([label, value]) => (
          <div key={label}>
            <dt>{label}</dt>
            <dd>{value}</dd>
          </div>
        ))}
      </dl>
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
    facts.push(['Load', percent(load)], ['Keys', amount(keys)], ...each(sites, 'Replicas at'));
    if (hotKey) facts.push(['Hot key', `${hotKey.key}, ${percent(hotKey.share)}`]);
    if (outsideLimit) facts.push(['Limit outside', `${amount(outsideLimit.perSecond)}/s`]);
  } else facts.push(['Type', node.type]);
  if ('connected' in node) facts.push(['Connected', node.connected ? 'yes' : 'no']);
  return [...facts, ...each(node.skipped, 'Skipped:'), ...each(node.deadLetters, 'Dead letters:')];
}
