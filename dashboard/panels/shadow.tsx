import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { ShadowReport } from '../../src/runtime/public/handles.js';
import { servicePath } from '../api.js';
import { CodeFields } from '../changes/fields.js';
import { ParamFields } from '../changes/params.js';
import { Report } from '../changes/report.js';
import { codeIn } from '../changes/requests.js';
import { submitted, useChosen, useTask } from '../hooks.js';
import { Choice, Empty, Problems } from '../parts.js';
import type { PanelProps } from './inspector.js';

export function Shadow({ api, live: { status, settings }, selected, onChange }: PanelProps): VNode {
  const task = useTask<ShadowReport>();
  const { value: report } = task;
  const services = status.services.map(({ name }) => name);
  const [service, choose] = useChosen(services, selected);
  const [running, setRunning] = useState({ service, until: 0 });
  if (services.length === 0) return <Empty title="Nothing to shadow">This workflow has no services.</Empty>;
  const shadow = (form: FormData): Promise<ShadowReport> => {
    const durationMs = Number(form.get('seconds')) * 1000;
    setRunning({ service, until: Date.now() + durationMs });
    return api.post(servicePath(service, 'shadow'), { ...codeIn(form), durationMs });
  };
  const left = Math.ceil((running.until - Date.now()) / 1000);
  const progress = `The shadow of ${running.service} ${left > 0 ? `has ${left} s to go` : 'is finishing its last records'}.`;
  const broke = report?.broke;
  return (
    <div class="stack">
      {report && (
        <>
          <div class="toolbar">
            <h3>Shadow of {report.service}</h3>
            <button type="button" onClick={task.clear}>
              New shadow
            </button>
            <button
              type="button"
              class="primary"
              hidden={broke?.side === 'new'}
              onClick={() => onChange?.({ verb: 'promote', service: report.service, shadow: report.id })}
            >
              Promote
            </button>
          </div>
          <Problems problems={broke && [{ ...broke, message: `The shadow ended early: ${broke.message}` }]} />
          {(!broke || report.records > 0) && <Report report={report} />}
        </>
      )}
      <form class="fields" hidden={!!report} onSubmit={submitted((form) => task.run(() => shadow(form)))}>
        <div class="toolbar">
          <Choice label="Service" options={services} chosen={service} onChoose={choose} />
          <label>
            Seconds
            <input name="seconds" type="number" min="1" max="3600" defaultValue="10" required />
          </label>
        </div>
        <CodeFields builtIns={settings.builtIns} />
        <ParamFields />
        <Problems problems={task.error?.problems} />
        <div class="toolbar">
          <p class="note">{task.busy ? progress : 'It runs beside the live version, and its output is discarded.'}</p>
          <button type="submit" disabled={task.busy}>
            {task.busy ? 'Shadowing…' : 'Run shadow'}
          </button>
        </div>
      </form>
    </div>
  );
}
