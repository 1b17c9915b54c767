import type { VNode } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import type { TapLine } from '../../src/api/routes/inspection.js';
import type { TappedRecord } from '../../src/runtime/public/handles.js';
import { submitted, useChosen, useTask } from '../hooks.js';
import { Choice, Empty, Problems, Records } from '../parts.js';
import type { PanelProps } from './inspector.js';

/** A tap ends by itself, so one that is forgotten costs a busy workflow nothing. */
const COUNT = 50;

export function Tap({ api, live: { graph }, selected }: PanelProps): VNode {
  const sideOutputs = graph.nodes.flatMap(({ from }) =>
    from.flatMap(({ node, output }) => (output ? `${node}.${output}` : [])),
  );
  const nodes = [
    ...new Set([...graph.nodes.flatMap(({ name, kind }) => (kind === 'table' ? [] : name)), ...sideOutputs]),
  ];
  const [node, choose] = useChosen(nodes, selected);
  const [tapped, setTapped] = useState<{ node: string; records: TappedRecord[] }>();
  const records = tapped?.node === node ? tapped.records : [];
  const task = useTask<void>();
  const running = useRef<AbortController | undefined>(undefined);
  useEffect(() => {
    task.clear();
    return () => running.current?.abort();
  }, [node]);

  const listen = async (form: FormData): Promise<void> => {
    running.current = new AbortController();
    const { signal } = running.current;
    const path = `nodes/${encodeURIComponent(node)}/tap`;
    const query = { count: COUNT, where: String(form.get('where')).trim() || undefined };
    let records: TappedRecord[] = [];
    setTapped(undefined);
    try {
      for await (const lines of api.lines<TapLine>(path, query, signal)) {
        records = [...lines.filter((line) => 'id' in line).reverse(), ...records];
        setTapped({ node, records });
      }
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  };
  return (
    <div class="stack">
      <form
        class="toolbar"
        onSubmit={submitted((form) => (task.busy ? running.current?.abort() : task.run(() => listen(form))))}
      >
        <Choice label="Node" options={nodes} chosen={node} onChoose={choose} />
        <label>
          Where
          <input name="where" placeholder="vehicle = bus-17" autocapitalize="off" />
        </label>
        <button type="submit">{task.busy ? 'Stop' : 'Start'}</button>
      </form>
      <Problems problems={task.error?.problems} />
      {records.length === 0 && (
        <Empty title={task.busy ? 'Waiting for records…' : 'No records'}>A tap shows the next {COUNT} that pass.</Empty>
      )}
      <Records records={records} />
    </div>
  );
}
