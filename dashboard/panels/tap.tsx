import type { VNode } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import type { TapLine } from '../../src/api/routes/inspection.js';
import type { TappedRecord } from '../../src/runtime/public/handles.js';
import { moment, shortened } from '../format.js';
import { submitted, useTask } from '../hooks.js';
import { Choice, Empty, Json, Problems } from '../parts.js';
import type { PanelProps } from './inspector.js';

/** A tap ends by itself, so one that is forgotten costs a busy workflow nothing. */
const COUNT = 50;

export function Tap({ api, live: { graph }, selected }: PanelProps): VNode {
  const [records, setRecords] = useState<TappedRecord[]>([]);
  const task = useTask<void>();
  const running = useRef<AbortController | undefined>(undefined);
  useEffect(() => () => running.current?.abort(), []);

  const listen = async (form: FormData): Promise<void> => {
    running.current = new AbortController();
    const { signal } = running.current;
    const path = `nodes/${encodeURIComponent(String(form.get('node')))}/tap`;
    const query = { count: COUNT, where: String(form.get('where')) || undefined };
    setRecords([]);
    try {
      for await (const lines of api.lines<TapLine>(path, query, signal)) {
        setRecords((earlier) => [...lines.filter((line) => 'id' in line).reverse(), ...earlier]);
      }
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  };
  const sideOutputs = graph.nodes.flatMap(({ from }) =>
    from.flatMap(({ node, output }) => (output ? `${node}.${output}` : [])),
  );
  const nodes = [
    ...new Set([...graph.nodes.flatMap(({ name, kind }) => (kind === 'table' ? [] : name)), ...sideOutputs]),
  ];
  return (
    <div class="stack">
      <form
        class="toolbar"
        onSubmit={submitted((form) => (task.busy ? running.current?.abort() : task.run(() => listen(form))))}
      >
        <Choice label="Node" name="node" options={nodes} chosen={selected} />
        <label>
          Where
          <input name="where" placeholder="vehicle=bus-17" />
        </label>
        <button type="submit">{task.busy ? 'Stop' : 'Start'}</button>
      </form>
      <Problems problems={task.error?.problems} />
      {records.length === 0 && (
        <Empty title={task.busy ? 'Waiting for records…' : 'No records'}>A tap shows the next {COUNT} that pass.</Empty>
      )}
      <div class="rows">
        {records.map(({ id, time, value }) => (
          <details key={id}>
            <summary>
              <time>{moment(time)}</time> <code>{shortened(JSON.stringify(value) ?? '', 200)}</code>
            </summary>
            <Json value={value} />
          </details>
        ))}
      </div>
    </div>
  );
}
