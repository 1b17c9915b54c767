import type { VNode } from 'preact';
import { useId, useState } from 'preact/hooks';
import type { RunningCode } from '../../src/runtime/public/handles.js';
import { poolText } from '../format.js';
import type { Live } from '../live.js';
import { CONTROLS } from '../wording.js';
import { ParamFields } from './params.js';
import { reachOf, SPANS } from './past.js';
import { inputsIn, possibleReaders } from './readers.js';
import type { Change } from './requests.js';

function QueryField({ label, text }: { label: string; text?: string }): VNode {
  return (
    <label>
      {label}
      <textarea
        name="sql"
        rows={Math.max(4, Math.min(14, (text ?? '').split('\n').length + 1))}
        spellcheck={false}
        autocapitalize="off"
        defaultValue={text}
        placeholder="SELECT vehicle, speed FROM fixes WHERE speed > 30"
      />
    </label>
  );
}

function ModuleField({ builtIns }: { builtIns: string[] }): VNode {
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
    </>
  );
}

export function CodeFields({ builtIns }: { builtIns: string[] }): VNode {
  return (
    <>
      <ModuleField builtIns={builtIns} />
      <QueryField label="Or a query in SQL" />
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

/** `kept` names the choice that needs no history. A service that is new cannot be reset. */
function StateField({ live, kept, resets }: { live: Live; kept: string; resets?: boolean }): VNode {
  const isOff = !reachOf(live, SPANS[0].ms);
  return (
    <label>
      State
      <select name="state">
        <option value="">{kept}</option>
        {isOff && <option disabled>{CONTROLS.since}: no history is kept</option>}
        {!isOff &&
          SPANS.map(({ ms, text }) => (
            <option key={ms} value={ms}>
              {CONTROLS.since}: {text}
            </option>
          ))}
        {resets && <option value="empty">{CONTROLS.resetState}</option>}
      </select>
    </label>
  );
}

function Checks(): VNode {
  return (
    <div class="toolbar ticks">
      <Tick name="noTrial" label={CONTROLS.noTrial} />
      <Tick name="allowOutside" label={CONTROLS.allowOutside} />
    </div>
  );
}

function EditFields({ live, running }: { live: Live; running: RunningCode }): VNode {
  const { builtIns } = live.settings;
  const isQuery = running.sql !== undefined;
  return (
    <>
      {isQuery && <QueryField label="Query in SQL" text={running.sql} />}
      <ParamFields running={running.params} />
      <StateField live={live} kept="Keep what it has" resets />
      <details open={!isQuery && Object.keys(running.params).length === 0}>
        <summary>Replace its code</summary>
        <div class="fields">{isQuery ? <ModuleField builtIns={builtIns} /> : <CodeFields builtIns={builtIns} />}</div>
      </details>
      <Checks />
    </>
  );
}

/** A query that changes nothing, at that node: after a source or service, before a sink, or joined to a table. */
function firstQuery({ graph: { nodes } }: Live, at: string): string {
  const quoted = (name: string): string => `"${name}"`;
  const node = nodes.find(({ name }) => name === at);
  if (node?.kind === 'table') {
    const source = quoted(nodes.find(({ kind }) => kind === 'source')?.name ?? '');
    return `SELECT *\nFROM ${source} AS record\nJOIN ${quoted(at)} AS entry ON entry.id = record.vehicle`;
  }
  const inputs =
    node?.kind === 'sink' ? node.from.map(({ node, output }) => (output ? [node, output] : [node])) : [[at]];
  return inputs.map((input) => `SELECT *\nFROM ${input.map(quoted).join('.')}`).join('\nUNION ALL\n');
}

function InsertFields({ live, change: { service: at, query } }: { live: Live; change: Change }): VNode {
  const { nodes } = live.graph;
  const outputs = nodes.filter(({ kind }) => kind === 'source' || kind === 'service').map(({ name }) => name);
  const [inputs, setInputs] = useState(query ? inputsIn(firstQuery(live, at)) : outputs.filter((name) => name === at));
  const readInputs = ({ target }: Event): void => {
    const form = new FormData((target as HTMLInputElement).form ?? undefined);
    const sql = String(form.get('sql')).trim();
    setInputs(sql ? inputsIn(sql) : form.getAll('from').map(String));
  };
  const { to, before } = possibleReaders(nodes, inputs);
  const ticks = (name: string, legend: string, choices: string[], on?: string): VNode | false =>
    choices.length > 0 && (
      <fieldset>
        <legend>{legend}</legend>
        {choices.map((choice) => (
          <Tick key={choice} name={name} label={choice} value={choice} on={choice === on} />
        ))}
      </fieldset>
    );
  return (
    <div class="fields" onInput={readInputs}>
      <label>
        Name
        <input name="name" required autocomplete="off" autocapitalize="off" />
      </label>
      {query ? (
        <QueryField label="Query in SQL" text={firstQuery(live, at)} />
      ) : (
        <CodeFields builtIns={live.settings.builtIns} />
      )}
      <ParamFields />
      {!query && ticks('from', `${CONTROLS.from} (not needed for a query)`, outputs, at)}
      {ticks('to', `${CONTROLS.to}: these get its records besides what they read now`, to)}
      {ticks(
        'before',
        'Goes before: these get its records in place of what it reads',
        before,
        outputs.includes(at) ? undefined : at,
      )}
      <StateField live={live} kept={CONTROLS.resetState} />
      <Checks />
    </div>
  );
}

export function ChangeFields({
  change,
  live,
  running,
}: {
  change: Change;
  live: Live;
  running?: RunningCode;
}): VNode | null {
  const { verb, service } = change;
  if (verb === 'insert') return <InsertFields {...{ live, change }} />;
  if (verb === 'deploy') return running ? <EditFields {...{ live, running }} /> : null;
  if (verb === 'scale') {
    const pool = live.status.services.find(({ name }) => name === service);
    return (
      <>
        {pool && <p class="muted">Its pool is {poolText(pool)}.</p>}
        <label>
          Replicas (a number fixes the pool, and none leaves it to the scheduler)
          <input name="replicas" type="number" min="1" placeholder="automatic" />
        </label>
      </>
    );
  }
  if (verb === 'remove') {
    return (
      <>
        <label>
          What reads it
          <select name="readers">
            <option value="">Refuse if a service reads it</option>
            <option value="subtree">{CONTROLS.subtree}</option>
            <option value="bypass">{CONTROLS.bypass}: its readers and sinks get its raw input</option>
          </select>
        </label>
        <Tick name="discard" label="Discard its open windows instead of flushing them" />
      </>
    );
  }
  return <Tick name="state" value="empty" label={CONTROLS.resetState} />;
}
