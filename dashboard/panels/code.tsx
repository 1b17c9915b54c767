import type { VNode } from 'preact';
import { useEffect } from 'preact/hooks';
import type { RunningCode } from '../../src/runtime/public/handles.js';
import { type Api, servicePath } from '../api.js';
import { paramText } from '../changes/params.js';
import { shortened } from '../format.js';
import { type Task, useTask } from '../hooks.js';

const LONGEST_PARAM = 400;

/** It is read again whenever `revision` changes. With no service, nothing is read. */
export function useRunningCode(api: Api, service: string | undefined, revision?: number): Task<RunningCode> {
  const task = useTask<RunningCode>();
  useEffect(() => {
    if (service !== undefined) void task.run(() => api.get(servicePath(service, 'code')));
  }, [service, revision]);
  return task;
}

export function Code({ code: { use, file, sql, source, params } }: { code: RunningCode }): VNode {
  const origin = use ? `The built-in service ${use}` : file;
  return (
    <section class="stack" aria-label="Running code">
      <h3>Running code {origin && <span class="muted origin">{origin}</span>}</h3>
      {sql !== undefined && <pre>{sql.trim()}</pre>}
      {source?.compiled && (
        <p class="muted">Its file is no longer what runs, so this is the code as it was compiled.</p>
      )}
      {source && <pre>{source.text.trim()}</pre>}
      <h3>Params {Object.keys(params).length === 0 && <span class="muted">None is set.</span>}</h3>
      <dl class="values">
        {Object.entries(params).map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>
              <code>{shortened(paramText(value), LONGEST_PARAM)}</code>
            </dd>
          </div>
        ))}
      </dl>
    </section>
  );
}
