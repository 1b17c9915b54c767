import type { VNode } from 'preact';
import { useEffect } from 'preact/hooks';
import type { KeyState } from '../../src/runtime/public/handles.js';
import { timersText } from '../../src/runtime/time/node-time.js';
import { servicePath } from '../api.js';
import { moment } from '../format.js';
import { submitted, useChosen, useTask } from '../hooks.js';
import { Choice, Empty, Json, Problems } from '../parts.js';
import type { PanelProps } from './inspector.js';

export function StateLookup({ api, live: { status }, selected }: PanelProps): VNode {
  const task = useTask<KeyState>();
  const services = status.services.map(({ name }) => name);
  const [service, choose] = useChosen(services, selected);
  useEffect(task.clear, [service]);
  const found = task.value?.service === service ? task.value : undefined;
  if (services.length === 0) return <Empty title="No state">This workflow has no services.</Empty>;
  const lookUp = (form: FormData): Promise<KeyState> =>
    api.get(servicePath(service, 'state'), { key: String(form.get('key')) });
  return (
    <div class="stack">
      <form class="toolbar" onSubmit={submitted((form) => task.run(() => lookUp(form)))}>
        <Choice label="Service" options={services} chosen={service} onChoose={choose} />
        <label>
          Key
          <input name="key" placeholder="bus-17" />
        </label>
        <button type="submit">Look up</button>
      </form>
      <Problems problems={task.error?.problems} mild={task.error?.status === 404} />
      {!found && !task.error && <Empty title="Look up a key">See what a service remembers of a vehicle or cell.</Empty>}
      {found && (
        <p class="muted">
          What {found.service} holds{found.key && ` for ${found.key}`}
        </p>
      )}
      {found?.completed && <p class="muted">The subscription has completed, so later records are skipped.</p>}
      {Object.entries(found?.states ?? {}).map(([name, { value, timers, expires, ...rest }]) => (
        <div key={name}>
          <h3>{name}</h3>
          {timers.length > 0 && <p class="muted">Timers at {timersText(timers, moment)}</p>}
          {expires !== undefined && <p class="muted">Expires at {moment(expires)}</p>}
          {value !== undefined && <Json value={value} />}
          {Object.keys(rest).length > 0 && <Json value={rest} />}
        </div>
      ))}
    </div>
  );
}
