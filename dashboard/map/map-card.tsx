import type { VNode } from 'preact';
import { useEffect, useMemo, useRef, useState } from 'preact/hooks';
import type { Tiles } from '../../src/api/routes/dashboard.js';
import type { MapUpdate } from '../../src/api/routes/dashboard-map.js';
import type { Api } from '../api.js';
import { counted, moment } from '../format.js';
import { submitted, usePolling } from '../hooks.js';
import { Empty, Key } from '../parts.js';
import type { Theme } from '../theme.js';
import { MapView } from './map-view.js';
import { Scene } from './scene.js';

const POLL_MS = 2000;

export function MapCard({ api, tiles, theme }: { api: Api; tiles?: Tiles; theme: Theme }): VNode {
  const holder = useRef<HTMLDivElement>(null);
  const scene = useMemo(() => new Scene(), []);
  const [view, setView] = useState<MapView>();
  const [cursor, setCursor] = useState(0);
  const [missing, setMissing] = useState<string>();
  useEffect(() => {
    const made = new MapView(holder.current as HTMLElement, scene, tiles);
    setView(made);
    return () => made.close();
  }, []);
  const update = async (): Promise<void> => {
    scene.add(await api.get<MapUpdate>('dashboard/map', { after: scene.cursor }), Date.now());
    setCursor(scene.cursor);
  };
  const error = usePolling(POLL_MS, () => update, [api]);
  useEffect(() => view?.draw(), [view, cursor, theme]);

  const find = (id?: string): void => setMissing(view?.follow(id) ? undefined : id);
  const alert = [...scene.alerts.values()].at(-1);
  return (
    <section class="card map" aria-label="Map">
      <header>
        <h2>Map</h2>
        <span class="note" role="status">
          {missing && `${missing} has not been seen`}
        </span>
        <form onSubmit={submitted((form) => find(String(form.get('vehicle')) || undefined))}>
          <input name="vehicle" type="search" placeholder="Find a vehicle" aria-label="Find a vehicle" />
        </form>
        <button type="button" onClick={() => view?.showAll()}>
          Show all
        </button>
      </header>
      <div class="ground">
        <div ref={holder} role="application" aria-label="Arrow keys pan the map; plus and minus zoom" />
        {scene.vehicles.size + scene.cells.size + scene.alerts.size === 0 && (
          <Empty title={error?.message ?? 'No positions yet'}>
            Records with <code>vehicle</code>, <code>lat</code> and <code>lon</code> appear here as they pass.
          </Empty>
        )}
      </div>
      <footer>
        <Key tone="accent">{counted(scene.vehicles.size, 'vehicle')}</Key>
        {scene.cells.size > 0 &&
          ['slow', 'congested', 'jammed'].map((level) => (
            <Key key={level} tone={level}>
              {scene.worstCells().filter((cell) => cell.level === level).length} {level}
            </Key>
          ))}
        {alert && <Key tone="alert">{[moment(alert.time), alert.what, alert.vehicle].filter(Boolean).join(' ')}</Key>}
      </footer>
    </section>
  );
}
