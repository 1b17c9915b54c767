import type { VNode } from 'preact';
import type { KeyState } from '../../src/runtime/public/handles.js';
import { servicePath } from '../api.js';
import { moment } from '../format.js';
import { submitted, useTask } from '../hooks.js';
import { Choice, Empty, Json, Problems } from '../parts.js';
import type { PanelProps } from './inspector.js';

export function StateLookup({ api, live: { status }, selected }: PanelProps): VNode {
  const task = useTask<KeyState>();
  if (status.services.length === 0) return <Empty title="No state">This workflow has no services.</Empty>;
  const lookUp = (form: FormData): Promise<KeyState> =>
    api.get(servicePath(String(form.get('service')), 'state'), { key: String(form.get('key')) });
  return (
    <div class="stack">
      <form class="toolbar" onSubmit={submitted((form) => task.run(() => lookUp(form)))}>
        <Choice label="Service" name="service" options={status.services.map(({ name }) => name)} chosen={selected} />
        <label>
          Key
          <input name="key" placeholder="bus-17" />
        </label>
        <button type="submit">Look up</button>
      </form>
      <Problems problems={task.error?.problems} mild={task.error?.status === 404} />
      {!task.value && !task.error && (
        <Empty title="Look up a key">See what a service remembers of a vehicle or cell.</Empty>
      )}
      {task.value?.completed && <p class="muted">The subscription has completed, so later records are skipped.</p>}
      {Object.entries(task.value?.states ?? {}).map(([name, { value, timers, expires, ...rest }]) => (
        <div key={name}>
          <h3>{name}</h3>
          {timers.length > 0 && <p class="muted">Timers at {timers.map(moment).join(', ')}</p>}
          {expires !== undefined && <p class="muted">Expires at {moment(expires)}</p>}
          {value !== undefined && <Json value={value} />}
          {Object.keys(rest).length > 0 && <Json value={rest} />}
        </div>
      ))}
    </div>
  );
}
