import type { VNode } from 'preact';
import { useEffect, useMemo, useState } from 'preact/hooks';
import type { Api } from './api.js';
import { ChangeDialog } from './changes/change-dialog.js';
import type { Change } from './changes/requests.js';
import { Charts } from './charts/charts.js';
import { Fleet } from './fleet/fleet.js';
import { Graph } from './graph/graph.js';
import type { Live } from './live.js';
import type { Page, Route } from './navigation.js';
import { Inspector, type Tab } from './panels/inspector.js';
import type { Theme } from './theme.js';

interface Props {
  api: Api;
  live: Live;
  route: Route;
  page: Page;
  theme: Theme;
}

export function Workspace({ api: anyWorkflow, live, route, page, theme }: Props): VNode {
  const { status, settings } = live;
  const api = useMemo(() => anyWorkflow.of(status.name), [status.name]);
  const [selected, setSelected] = useState<string>();
  const [tab, setTab] = useState<Tab>('History');
  const [change, setChange] = useState<Change>();
  const onChange = settings.role === 'full' ? setChange : undefined;
  useEffect(() => {
    document.title = [route.vehicle, status.name, 'Contraflow'].filter(Boolean).join(' · ');
  }, [route.vehicle]);
  // A page that was left is only hidden, so that a draft, a shadow or a search goes on.
  const opened = useMemo(() => new Set<Page>(), []).add(page);
  const select = (name: string): void => {
    setSelected(name);
    if (!['Tap', 'State', 'Shadow'].includes(tab)) setTab('Details');
  };
  return (
    <>
      {opened.has('fleet') && <Fleet {...{ api, live, route, theme }} hidden={page !== 'fleet'} />}
      {opened.has('workflow') && (
        <main class="workspace" hidden={page !== 'workflow'}>
          <Charts live={live} theme={theme} />
          <Graph live={live} selected={selected} onSelect={select} onChange={onChange} />
          <Inspector {...{ api, live, selected, tab, onChange }} onTab={setTab} />
        </main>
      )}
      {change && <ChangeDialog {...{ api, live, change }} onClose={() => setChange(undefined)} />}
    </>
  );
}
