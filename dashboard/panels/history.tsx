import type { VNode } from 'preact';
import type { DecisionInput, HistoryEntry } from '../../src/runtime/public/handles.js';
import { amount, counted, duration, moment } from '../format.js';
import { Empty } from '../parts.js';
import { reasonInPageWords } from '../wording.js';
import type { PanelProps } from './inspector.js';

/** A longer run of scaling decisions is folded, so that it does not bury the changes. */
const UNFOLDED = 2;

const isScaling = ({ action }: HistoryEntry): boolean => action === 'rescale';

export function toneOf({ action, outcome }: HistoryEntry): string {
  if (outcome === 'refused' || action === 'auto-rollback' || action === 'watchdog') return 'bad';
  if (['scheduler', 'hot-key', 'outside-limit'].includes(action)) return 'warn';
  return action === 'rescale' || action === 'start' ? 'routine' : 'change';
}

function measured({ service, rate, msPerRecord, backlog }: DecisionInput): string {
  const cost = msPerRecord === undefined ? '' : `, ${Number(msPerRecord.toPrecision(2))} ms a record`;
  return `${service} had ${amount(rate)}/s${cost}, ${amount(backlog)} waiting`;
}

function resizing({ service, replicasBefore, replicasAfter }: DecisionInput): string {
  return `${service} from ${replicasBefore} to ${counted(replicasAfter, 'replica')}`;
}

export function Explanation({ entry }: { entry: HistoryEntry }): VNode {
  const { at, action, outcome, summary, reason, decision, revision, pausedMs } = entry;
  const inputs = decision?.inputs ?? [];
  const resized = inputs.length > 0 && inputs.every((input) => input.replicasBefore !== input.replicasAfter);
  const facts = [
    // The default scheduler's reason already gives these.
    ...(decision?.scheduler === 'adaptive' ? [] : inputs.map(measured)),
    revision !== undefined && `revision ${revision}`,
    pausedMs !== undefined && `paused ${duration(pausedMs)}`,
  ].filter(Boolean);
  return (
    <div class="entry">
      <span class={`pill ${toneOf(entry)}`}>{outcome === 'refused' ? `${action} refused` : action}</span>
      <strong title={summary.join('\n')}>
        {(resized ? inputs.map(resizing) : summary).join('; ').replaceAll(' -> ', ' → ')}
      </strong>
      <time>{moment(at)}</time>
      {reason && <p class="muted">{reasonInPageWords(reason)}</p>}
      {facts.length > 0 && <p class="muted">{facts.join(' · ')}</p>}
    </div>
  );
}

export function History({ live: { history } }: PanelProps): VNode {
  if (history.length === 0) return <Empty title="No changes yet">Deploys and scaling decisions are listed here.</Empty>;
  const runs: HistoryEntry[][] = [];
  for (const entry of history.toReversed()) {
    const run = runs.at(-1);
    if (run && isScaling(run[0]) && isScaling(entry)) run.push(entry);
    else runs.push([entry]);
  }
  return (
    <ol class="rows">
      {runs.map((run) =>
        run.length <= UNFOLDED ? (
          run.map(rowOf)
        ) : (
          <li key={`from ${run.at(-1)?.at}`}>
            <details class="folded">
              <summary>
                {run.length} scaling decisions, the last at <time>{moment(run[0].at)}</time>
              </summary>
              <ol class="rows">{run.map(rowOf)}</ol>
            </details>
          </li>
        ),
      )}
    </ol>
  );
}

function rowOf(entry: HistoryEntry): VNode {
  return (
    <li key={`${entry.at} ${entry.summary}`}>
      <Explanation entry={entry} />
    </li>
  );
}
