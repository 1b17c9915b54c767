import type { VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import type { WorkflowInspection } from '../../src/runtime/public/handles.js';
import { type ApiError, apiError } from '../api.js';
import { counted, moment } from '../format.js';
import { useTask } from '../hooks.js';
import { lettersLeft } from '../live.js';
import { Empty, Json, Problems } from '../parts.js';
import type { PanelProps } from './inspector.js';

type Listing = Awaited<ReturnType<WorkflowInspection['deadLetters']>>;
type Outcome = Partial<Awaited<ReturnType<WorkflowInspection['retryDeadLetters']>> & { discarded: number }>;

const SHOWN = 50;

function outcomeText({ retried, discarded }: Outcome): string {
  return retried === undefined ? `Discarded ${discarded}. ` : `Retried ${retried}. `;
}

export function DeadLetters({ api, live: { status }, onChange }: PanelProps): VNode {
  const [listing, setListing] = useState<Listing & { at: number }>();
  const [error, setError] = useState<ApiError>();
  const action = useTask<Outcome>();
  const [confirming, setConfirming] = useState(false);
  const left = lettersLeft(status);
  // On request only: a list that moved would slip from under the pointer, and reading it costs disk time.
  const load = (): void => {
    setError(undefined);
    api.get<Listing>('dead-letters', { limit: SHOWN }).then(
      (found) => setListing({ ...found, at: Date.now() }),
      (thrown) => setError(apiError(thrown)),
    );
  };
  useEffect(load, [action.value, left > 0]);
  const send = (verb: 'retry' | 'discard', which: object): Promise<void> => {
    setConfirming(false);
    return action.run(() => api.post(`dead-letters/${verb}`, which));
  };

  if (!listing) return error ? <Problems problems={error.problems} /> : <Empty title="Loading…" />;
  const { total, letters, at } = listing;
  return (
    <div class="stack">
      <div class="toolbar">
        <p class="note" role="status">
          {action.value && outcomeText(action.value)}
          {total > 0 &&
            `${counted(total, 'dead letter')} at ${moment(at)}${total > SHOWN ? `; these are the newest ${SHOWN}` : ''}`}
        </p>
        <button type="button" onClick={load}>
          Refresh
        </button>
        {onChange && total > 0 && (
          <>
            <button type="button" disabled={action.busy} onClick={() => send('retry', { all: true })}>
              Retry all
            </button>
            <button type="button" disabled={action.busy} onClick={() => setConfirming(true)}>
              Discard all
            </button>
          </>
        )}
      </div>
      {confirming && total > 0 && (
        <div class="toolbar problem" role="alert">
          <p>
            This discards {counted(total, 'dead letter')} for good. Any that came after {moment(at)} are kept.
          </p>
          <button type="button" onClick={() => setConfirming(false)}>
            Cancel
          </button>
          <button type="button" onClick={() => send('discard', { through: letters.at(-1)?.number })}>
            Discard
          </button>
        </div>
      )}
      <Problems problems={(error ?? action.error)?.problems} />
      <Problems
        mild
        problems={action.value?.left?.slice(0, 5).map(({ number, why }) => ({ message: `#${number}: ${why}` }))}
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
              {onChange && (
                <div class="toolbar">
                  <button
                    type="button"
                    hidden={!!noRetry}
                    disabled={action.busy}
                    onClick={() => send('retry', { numbers: [number] })}
                  >
                    Retry #{number}
                  </button>
                  <button type="button" disabled={action.busy} onClick={() => send('discard', { numbers: [number] })}>
                    Discard #{number}
                  </button>
                </div>
              )}
            </div>
          </details>
        ))}
      </div>
    </div>
  );
}
