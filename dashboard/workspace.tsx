import type { VNode } from 'preact';
import { useEffect, useMemo, useState } from 'preact/hooks';
import type { Api } from './api.js';
import { ChangeDialog } from './changes/change-dialog.js';
import type { Change } from './changes/requests.js';
import { Charts } from './charts/charts.js';
import { Graph } from './graph/graph.js';
import type { Live } from './live.js';
import { MapCard } from './map/map-card.js';
import { Inspector, type Tab } from './panels/inspector.js';
import type { Theme } from './theme.js';

export function Workspace({ api: anyWorkflow, live, theme }: { api: Api; live: Live; theme: Theme }): VNode {
  const { status, settings } = live;
  const api = useMemo(() => anyWorkflow.of(status.name), [status.name]);
  const [selected, setSelected] = useState<string>();
  const [tab, setTab] = useState<Tab>('History');
  const [change, setChange] = useState<Change>();
  const onChange = settings.role === 'full' ? setChange : undefined;
  useEffect(() => {
    document.title = `${status.name} · Contraflow`;
  }, []);
  const select = (name: string): void => {
    setSelected(name);
    if (!['Tap', 'State', 'Shadow'].includes(tab)) setTab('Details');
  };
  return (
    <>
      <main class="workspace">
        <Charts live={live} theme={theme} />
        <Graph live={live} selected={selected} onSelect={select} onChange={onChange} />
        <Inspector {...{ api, live, selected, tab, onChange }} onTab={setTab} />
        <MapCard api={api} tiles={settings.tiles} theme={theme} />
      </main>
      {change && <ChangeDialog {...{ api, live, change }} onClose={() => setChange(undefined)} />}
    </>
  );
}
