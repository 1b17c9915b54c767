import type { VNode } from 'preact';
import { useEffect } from 'preact/hooks';
import type { RunningCode } from '../../src/runtime/public/handles.js';
import { type Api, servicePath } from '../api.js';
import { paramText } from '../changes/params.js';
import { shortened } from '../format.js';
import { type Task, useTask } from '../hooks.js';
import { Problems } from '../parts.js';

const LONGEST_PARAM = 400;

/** It is read again whenever `revision` changes. With no service, nothing is read. */
export function useRunningCode(api: Api, service: string | undefined, revision?: number): Task<RunningCode> {
  const task = useTask<RunningCode>();
  useEffect(() => {
    if (service !== undefined) void task.run(() => api.get(servicePath(service, 'code')));
  }, [service, revision]);
  return task;
}

/** What a rollback of the service would restore. */
export function RestoredCode({ api, service }: { api: Api; service: string }): VNode {
  const running = useRunningCode(api, service);
  const restored = useTask<RunningCode>();
  useEffect(() => void restored.run(() => api.get(servicePath(service, 'code'), { previous: 'true' })), []);
  if (!running.value || !restored.value) return <Problems problems={(restored.error ?? running.error)?.problems} />;
  return (
    <div class="outcome">
      <Code code={restored.value} replaces={running.value} />
    </div>
  );
}

export function Code({ code, replaces }: { code: RunningCode; replaces?: RunningCode }): VNode {
  const { use, file, sql, source, params } = code;
  const title = replaces ? 'What it restores' : 'Running code';
  const names = Object.keys({ ...params, ...replaces?.params });
  const textOf = (of: RunningCode, name: string): string =>
    Object.hasOwn(of.params, name) ? shortened(paramText(of.params[name]), LONGEST_PARAM) : 'not set';
  const differs = (name: string): boolean => JSON.stringify(params[name]) !== JSON.stringify(replaces?.params[name]);
  const origin = use ? `The built-in service ${use}` : file;
  return (
    <section class="stack" aria-label={title}>
      <h3>
        {title} {origin && <span class="muted origin">{origin}</span>}
      </h3>
      {sql !== undefined && <pre>{sql.trim()}</pre>}
      {source?.compiled && <p class="muted">Its file has changed since, so this is the code as it was compiled.</p>}
      {source && <pre>{source.text.trim()}</pre>}
      <h3>Params {names.length === 0 && <span class="muted">None is set.</span>}</h3>
      <dl class="values">
        {names.map((name) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>
              <code>{textOf(code, name)}</code>
              {replaces && differs(name) && (
                <>
                  {' '}
                  <mark>in place of {textOf(replaces, name)}</mark>
                </>
              )}
            </dd>
          </div>
        ))}
      </dl>
    </section>
  );
}
