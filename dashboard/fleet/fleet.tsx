import type { VNode } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import type { MapUpdate } from '../../src/api/fleet/map-feed.js';
import type { ViewContent } from '../../src/workflow/spec.js';
import type { Api } from '../api.js';
import { usePolling } from '../hooks.js';
import type { Live } from '../live.js';
import { Scene } from '../map/scene.js';
import type { Route } from '../navigation.js';
import { Empty } from '../parts.js';
import type { Theme } from '../theme.js';
import { FleetPage } from './fleet-page.js';
import { VehiclePage } from './vehicle-page.js';

const POLL_MS = 2000;

interface Props {
  api: Api;
  live: Live;
  route: Route;
  theme: Theme;
  hidden: boolean;
}

/** The fleet's page and a vehicle's, which share what is known of each vehicle. */
export function Fleet({ api, live, route, theme, hidden }: Props): VNode {
  const scene = useMemo(() => new Scene(), []);
  const [cursor, setCursor] = useState(0);
  const update = async (): Promise<void> => {
    if (hidden) return;
    scene.add(await api.get<MapUpdate>('dashboard/map', { after: scene.cursor }));
    setCursor(scene.cursor);
  };
  const error = usePolling(POLL_MS, () => update, [api, hidden]);
  const showing = (content: ViewContent): string[] =>
    live.views.filter(({ show }) => show === content).map(({ name }) => name);
  const views = { positions: showing('positions'), alerts: showing('alerts'), trips: showing('trips') };
  const props = { api, scene, views, theme, tiles: live.settings.tiles };
  const { vehicle } = route;
  return (
    <>
      <FleetPage {...props} hidden={hidden || vehicle !== undefined} problem={error?.message} />
      {vehicle !== undefined &&
        (cursor > 0 || error ? (
          <VehiclePage key={vehicle} {...props} {...{ vehicle, route }} />
        ) : (
          <Empty title="Loading…" />
        ))}
    </>
  );
}
