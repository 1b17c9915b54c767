import type { VNode } from 'preact';
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from 'preact/hooks';
import type { Api } from '../api.js';
import { moment } from '../format.js';
import { submitted, useTask } from '../hooks.js';
import type { Live } from '../live.js';
import { RestoredCode, useRunningCode } from '../panels/code.js';
import { Problems } from '../parts.js';
import { CONTROLS } from '../wording.js';
import { type Answer, apply, send } from './apply.js';
import { Differences } from './differences.js';
import { ChangeFields } from './fields.js';
import { reachOf, SPANS } from './past.js';
import { Outcome } from './report.js';
import { type Change, type ChangeRequest, requestOf, VERBS } from './requests.js';

interface Props {
  api: Api;
  live: Live;
  change: Change;
  onClose(): void;
}

export function ChangeDialog({ change: first, onClose, ...props }: Props): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const [change, setChange] = useState(first);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const subject = change.query ? 'a query' : change.verb === 'insert' ? 'a service' : change.service;
  const title = `${VERBS[change.verb]} ${subject}`;
  return (
    <dialog ref={dialog} class="card" aria-label={title} onClose={onClose}>
      <ChangeForm
        key={change.verb}
        {...props}
        {...{ change, title }}
        onNext={setChange}
        onClose={() => dialog.current?.close()}
      />
    </dialog>
  );
}

/** Applies only what was previewed: an edit of the form, of the code's file or of the workflow needs a new preview. */
function ChangeForm({
  api,
  live,
  change,
  title,
  onNext,
  onClose,
}: Props & { title: string; onNext(change: Change): void }): VNode {
  const form = useRef<HTMLFormElement>(null);
  const task = useTask<{ request: ChangeRequest; result: Answer }>();
  const [isLost, setLost] = useState(false);
  const [applying, setApplying] = useState<string>();
  const closed = useMemo(() => new AbortController(), []);
  useEffect(() => () => closed.abort(), []);
  const edits = change.verb === 'deploy';
  const code = useRunningCode(api, edits ? change.service : undefined);
  const { value: { request, result } = {}, busy, error } = task;
  const previewed = result && !result.applied && result.summary.length > 0;
  // Apply is always in sight, so what it would do must be too.
  const findings = useRef<HTMLDivElement>(null);
  useEffect(() => {
    if (result || error) findings.current?.scrollIntoView({ block: 'nearest' });
  }, [result, error]);

  const preview = (data: FormData): Promise<void> =>
    task.run(async () => {
      const request = requestOf(change, data, live, code.value);
      return { request, result: await send(api, request, { dryRun: true }) };
    });
  const submit = (data: FormData): void => {
    if (busy || (edits && !code.value)) return;
    setLost(false);
    if (result?.applied) onClose();
    else if (!previewed || !request) void preview(data);
    else {
      setApplying(request.service);
      const waiter = { lost: () => setLost(true), signal: closed.signal };
      void task.run(async () => ({ request, result: await apply(api, request, result, waiter) }));
    }
  };
  const buildFromHistory = (): void => {
    const element = form.current as HTMLFormElement;
    (element.elements.namedItem('state') as HTMLSelectElement).value = String(SPANS[0].ms);
    void preview(new FormData(element));
  };
  // By the runtime's own account: what it says of the state, or the way out that a refusal names.
  const startsEmpty = previewed
    ? !request?.options.since && result.effects.some((line) => /starts empty|with no state/.test(line))
    : error?.problems.some(({ hint }) => hint?.includes('--reset-state'));
  const offersHistory = startsEmpty && (edits || change.verb === 'insert') && reachOf(live, SPANS[0].ms);
  const backfill = busy && live.status.backfills?.find(({ service }) => service === applying);
  const next = result?.applied ? 'Done' : previewed ? 'Apply' : 'Preview';
  return (
    <form ref={form} class="fields" onSubmit={submitted(submit)} onInput={task.clear}>
      <h2>{title}</h2>
      <p class="muted">
        A change made here is stored with the running workflow, not in its file, and outlasts restarts and saves unless
        you edit the same setting there or apply the whole file.
      </p>
      <fieldset class="fields" disabled={busy} hidden={result?.applied}>
        <ChangeFields change={change} live={live} running={code.value} />
      </fieldset>
      <div ref={findings} class="findings">
        <Problems problems={(error ?? code.error)?.problems} />
        {busy && isLost && (
          <Problems
            mild
            problems={[
              {
                message: 'The connection was lost, so the change may or may not have been made.',
                hint: 'This says which as soon as the runtime answers. So does the History tab.',
              },
            ]}
          />
        )}
        {backfill && (
          <label>
            Building its state from history, now at {moment(backfill.at)}. The running version goes on meanwhile.
            <progress value={backfill.done} max={backfill.total} />
          </label>
        )}
        {offersHistory && (
          <div class="toolbar offer">
            <p>Its state need not start empty. It can be as if this version had been running for the last hour.</p>
            <button type="button" onClick={buildFromHistory}>
              {CONTROLS.since}
            </button>
          </div>
        )}
        {result && <Outcome result={result} />}
        {previewed && change.verb === 'rollback' && <RestoredCode api={api} service={change.service} />}
        {previewed && request?.code && <Differences {...{ api, live, request }} />}
      </div>
      <div class="toolbar end">
        <button type="button" hidden={result?.applied} onClick={onClose}>
          {busy ? 'Close' : 'Cancel'}
        </button>
        {result?.applied && (edits || change.verb === 'promote') && (
          <button type="button" onClick={() => onNext({ verb: 'rollback', service: change.service })}>
            {VERBS.rollback}
          </button>
        )}
        <button type="submit" class="primary" aria-disabled={busy} ref={(button) => void (busy && button?.focus())}>
          {busy ? 'Working…' : next}
        </button>
      </div>
    </form>
  );
}
