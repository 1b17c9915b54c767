import type { VNode } from 'preact';
import type { ShadowReport } from '../../src/runtime/public/handles.js';
import { servicePath } from '../api.js';
import { CodeFields } from '../changes/fields.js';
import { Report } from '../changes/report.js';
import { codeIn } from '../changes/requests.js';
import { submitted, useTask } from '../hooks.js';
import { Choice, Empty, Problems } from '../parts.js';
import type { PanelProps } from './inspector.js';

export function Shadow({ api, live: { status, settings }, selected, onChange }: PanelProps): VNode {
  const task = useTask<ShadowReport>();
  const { value: report } = task;
  if (status.services.length === 0) return <Empty title="Nothing to shadow">This workflow has no services.</Empty>;
  const shadow = (form: FormData): Promise<ShadowReport> =>
    api.post(servicePath(String(form.get('service')), 'shadow'), {
      ...codeIn(form),
      durationMs: Number(form.get('seconds')) * 1000,
    });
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
              onClick={() => onChange?.({ verb: 'promote', service: report.service, shadow: report.id })}
            >
              Promote
            </button>
          </div>
          <Report report={report} />
        </>
      )}
      <form class="fields" hidden={!!report} onSubmit={submitted((form) => task.run(() => shadow(form)))}>
        <div class="toolbar">
          <Choice label="Service" name="service" options={status.services.map(({ name }) => name)} chosen={selected} />
          <label>
            Seconds
            <input name="seconds" type="number" min="1" max="3600" defaultValue="10" required />
          </label>
        </div>
        <CodeFields builtIns={settings.builtIns} />
        <Problems problems={task.error?.problems} />
        <div class="toolbar">
          <p class="note">It runs beside the live version, and its output is discarded.</p>
          <button type="submit" disabled={task.busy}>
            {task.busy ? 'Shadowing…' : 'Run shadow'}
          </button>
        </div>
      </form>
    </div>
  );
}
