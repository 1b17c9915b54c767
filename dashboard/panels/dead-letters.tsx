import type { VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import type { WorkflowInspection } from '../../src/runtime/public/handles.js';
import { type ApiError, apiError } from '../api.js';
import { counted, moment } from '../format.js';
import { useTask } from '../hooks.js';
import { Empty, Json, Problems } from '../parts.js';
import type { PanelProps } from './inspector.js';

type Listing = Awaited<ReturnType<WorkflowInspection['deadLetters']>>;
type Retry = Awaited<ReturnType<WorkflowInspection['retryDeadLetters']>>;

const SHOWN = 50;

export function DeadLetters({ api, live: { status }, onChange }: PanelProps): VNode {
  const [listing, setListing] = useState<Listing>();
  const [error, setError] = useState<ApiError>();
  const retry = useTask<Retry>();
  // On request only: a list that moved would slip from under the pointer, and reading it costs disk time.
  const load = (): void => {
    setError(undefined);
    api.get<Listing>('dead-letters', { limit: SHOWN }).then(setListing, (thrown) => setError(apiError(thrown)));
  };
  useEffect(load, [retry.value, status.deadLetters > 0]);
  const send = (which: object): Promise<void> => retry.run(() => api.post('dead-letters/retry', which));

  if (!listing) return error ? <Problems problems={error.problems} /> : <Empty title="Loading…" />;
  const { total, letters } = listing;
  return (
    <div class="stack">
      <div class="toolbar">
        <p class="note" role="status">
          {retry.value && `Retried ${retry.value.retried}. `}
          {total > 0 && `${counted(total, 'dead letter')}${total > SHOWN ? `; these are the newest ${SHOWN}` : ''}`}
        </p>
        <button type="button" onClick={load}>
          Refresh
        </button>
        {onChange && total > 0 && (
          <button type="button" disabled={retry.busy} onClick={() => send({ all: true })}>
            Retry all
          </button>
        )}
      </div>
      <Problems problems={(error ?? retry.error)?.problems} />
      <Problems
        mild
        problems={retry.value?.left.slice(0, 5).map(({ number, why }) => ({ message: `#${number}: ${why}` }))}
      />
      {total === 0 && <Empty title="No dead letters">A record that fails is kept here, to be retried.</Empty>}
      <div class="rows">
        {letters.toReversed().map(({ number, node, reason, error, place, time, record, message, noRetry }) => (
          <details key={number}>
            <summary>
              <time>{moment(time)}</time> <strong>{node}</strong> <span class="pill bad">{reason}</span> {error}
            </summary>
            <div class="stack">
              <Problems problems={[{ message: error, place, hint: noRetry && `It cannot be retried: ${noRetry}.` }]} />
              <Json value={record ?? message} />
              {onChange && !noRetry && (
                <button type="button" disabled={retry.busy} onClick={() => send({ numbers: [number] })}>
                  Retry #{number}
                </button>
              )}
            </div>
          </details>
        ))}
      </div>
    </div>
  );
}
