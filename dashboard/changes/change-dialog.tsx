import type { VNode } from 'preact';
import { useLayoutEffect, useRef } from 'preact/hooks';
import type { ChangeResult } from '../../src/runtime/public/handles.js';
import { type Api, servicePath } from '../api.js';
import { submitted, useTask } from '../hooks.js';
import type { Live } from '../live.js';
import { Problems } from '../parts.js';
import { ChangeFields } from './fields.js';
import { Outcome } from './report.js';
import { type Change, requestOf, VERBS } from './requests.js';

interface Props {
  api: Api;
  live: Live;
  change: Change;
  onClose(): void;
}

/** Applies only what was previewed: an edit of the form, of the code's file or of the workflow needs a new preview. */
export function ChangeDialog({ api, live, change, onClose }: Props): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const task = useTask<ChangeResult>();
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const { value: result, busy } = task;
  const previewed = result && !result.applied && result.summary.length > 0;
  const submit = (form: FormData): void => {
    if (busy) return;
    if (result?.applied) dialog.current?.close();
    else {
      const stage = previewed ? { ifRevision: result.revision, ifDigest: result.digest } : { dryRun: true };
      void task.run(() => {
        const { service, body } = requestOf(change, form);
        return api.post(servicePath(service, change.verb), { ...body, ...stage });
      });
    }
  };
  const title = `${VERBS[change.verb]} ${change.verb === 'insert' ? 'a service' : change.service}`;
  const next = result?.applied ? 'Done' : previewed ? 'Apply' : 'Preview';
  return (
    <dialog ref={dialog} class="card" aria-label={title} onClose={onClose}>
      <form class="fields" onSubmit={submitted(submit)} onInput={task.clear}>
        <h2>{title}</h2>
        <fieldset class="fields" disabled={busy} hidden={result?.applied}>
          <ChangeFields change={change} live={live} />
        </fieldset>
        <Problems problems={task.error?.problems} />
        {result && <Outcome result={result} />}
        <div class="toolbar end">
          <button type="button" hidden={result?.applied} onClick={() => dialog.current?.close()}>
            {busy ? 'Close' : 'Cancel'}
          </button>
          <button type="submit" class="primary" aria-disabled={busy} ref={(button) => void (busy && button?.focus())}>
            {busy ? 'Working…' : next}
          </button>
        </div>
      </form>
    </dialog>
  );
}
