import type { VNode } from 'preact';
import { useId } from 'preact/hooks';
import type { Live } from '../live.js';
import type { Change } from './requests.js';

export function CodeFields({ builtIns }: { builtIns: string[] }): VNode {
  const list = useId();
  return (
    <>
      <label>
        Code: a built-in service, or an absolute path on the runtime's machine
        <input name="code" list={list} placeholder="/srv/services/odometer.ts" autocomplete="off" />
      </label>
      <datalist id={list}>
        {builtIns.map((name) => (
          <option key={name} value={name} />
        ))}
      </datalist>
      <label>
        Or a query in SQL
        <textarea
          name="sql"
          rows={4}
          spellcheck={false}
          placeholder="SELECT vehicle, speed FROM fixes WHERE speed > 30"
        />
      </label>
      <label>
        Params as JSON (optional)
        <input name="params" placeholder='{ "limitKmh": 80 }' autocomplete="off" />
      </label>
    </>
  );
}

function Tick({ name, label, value, on }: { name: string; label: string; value?: string; on?: boolean }): VNode {
  return (
    <label class="tick">
      <input type="checkbox" name={name} value={value ?? 'on'} defaultChecked={on} /> {label}
    </label>
  );
}

function InsertFields({ live: { graph, settings }, after }: { live: Live; after: string }): VNode {
  const ticks = (name: string, except: string): VNode[] =>
    graph.nodes
      .filter(({ kind }) => kind !== except && kind !== 'table')
      .map((node) => (
        <Tick
          key={node.name}
          name={name}
          label={node.name}
          value={node.name}
          on={name === 'from' && node.name === after}
        />
      ));
  return (
    <>
      <label>
        Name
        <input name="name" required autocomplete="off" />
      </label>
      <CodeFields builtIns={settings.builtIns} />
      <fieldset>
        <legend>Reads from (not needed for a query)</legend>
        {ticks('from', 'sink')}
      </fieldset>
      <fieldset>
        <legend>Goes before (optional)</legend>
        {ticks('before', 'source')}
      </fieldset>
    </>
  );
}

export function ChangeFields({ change: { verb, service }, live }: { change: Change; live: Live }): VNode {
  if (verb === 'insert') return <InsertFields live={live} after={service} />;
  if (verb === 'scale') {
    return (
      <label>
        Replicas (empty: the scheduler decides)
        <input name="replicas" type="number" min="1" placeholder="auto" />
      </label>
    );
  }
  if (verb === 'remove') {
    return (
      <>
        <label>
          What reads it
          <select name="readers">
            <option value="">Refuse if a service reads it</option>
            <option value="subtree">Remove all that is downstream too</option>
            <option value="bypass">Bypass: its readers and sinks get its raw input</option>
          </select>
        </label>
        <Tick name="discard" label="Discard its open windows instead of flushing them" />
      </>
    );
  }
  return (
    <>
      {verb === 'deploy' && <CodeFields builtIns={live.settings.builtIns} />}
      <Tick name="resetState" label="Start with empty state" />
    </>
  );
}
