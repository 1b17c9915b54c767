import type { VNode } from 'preact';
import type { DecisionInput, HistoryEntry } from '../../src/runtime/handles.js';
import { amount, duration, moment } from '../format.js';
import { Empty } from '../parts.js';
import type { PanelProps } from './inspector.js';

export function toneOf({ action, outcome }: HistoryEntry): string {
  if (outcome === 'refused' || action === 'auto-rollback' || action === 'watchdog') return 'bad';
  if (action === 'scheduler' || action === 'hot-key') return 'warn';
  return action === 'rescale' || action === 'start' ? 'routine' : 'change';
}

function measured({ service, rate, msPerRecord, backlog }: DecisionInput): string {
  const cost = msPerRecord === undefined ? '' : `, ${Number(msPerRecord.toPrecision(2))} ms a record`;
  return `${service} had ${amount(rate)}/s${cost}, ${amount(backlog)} waiting`;
}

export function Explanation({ entry }: { entry: HistoryEntry }): VNode {
  const { at, action, outcome, summary, reason, decision, revision, pausedMs } = entry;
  const facts = [
    ...(decision?.inputs.map(measured) ?? []),
    revision !== undefined && `revision ${revision}`,
    pausedMs !== undefined && `paused ${duration(pausedMs)}`,
  ].filter(Boolean);
  return (
    <div class="entry">
      <span class={`pill ${toneOf(entry)}`}>{outcome === 'refused' ? `${action} refused` : action}</span>
      <strong>{summary.join('; ')}</strong>
      <time>{moment(at)}</time>
      {reason && <p>{reason}</p>}
      {facts.length > 0 && <p class="muted">{facts.join(' · ')}</p>}
    </div>
  );
}

export function History({ live: { history } }: PanelProps): VNode {
  if (history.length === 0) return <Empty title="No changes yet">Deploys and scaling decisions are listed here.</Empty>;
  return (
    <ol class="rows">
      {history.toReversed().map((entry) => (
        <li key={`${entry.at} ${entry.summary}`}>
          <Explanation entry={entry} />
        </li>
      ))}
    </ol>
  );
}
