import type { VNode } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import type { FleetEvent } from '../../src/api/fleet/events.js';
import { placeText } from '../../src/api/fleet/units.js';
import type { Route } from '../navigation.js';
import { Key } from '../parts.js';
import { Advice, TimeAdvice } from './advice.js';
import { EventList } from './event-list.js';
import type { Entry } from './event-log.js';
import type { FleetProps } from './fleet-page.js';
import { type Period, PeriodPicker, periodOf, showPeriod, timeIn } from './period.js';
import { ageOf, ageText, joined, speedOf } from './phrases.js';
import { SensorChart } from './sensor-chart.js';
import { TrackCard } from './track-card.js';
import { useEvents } from './use-events.js';
import { useTrack } from './use-track.js';

type Props = FleetProps & { vehicle: string; route: Route };

export function VehiclePage(props: Props): VNode {
  const { scene, vehicle, route } = props;
  const last = scene.vehicles.get(vehicle);
  const heard = last ?? scene.unplaced.get(vehicle);
  const period = useMemo(() => periodOf(route, scene.now, heard?.time), [route, heard === undefined]);
  return (
    <main class="workspace one-vehicle">
      <section class="card heading">
        <div>
          <h2>{vehicle}</h2>
          {last ? (
            <Key tone={ageOf(last, scene.now).tone}>
              {joined(`Last fix ${ageText(last, scene.now)}`, speedOf(last), placeText(last))}
            </Key>
          ) : (
            <span class="muted">
              {joined('No position is known', heard && `last heard ${ageText(heard, scene.now)}`)}
            </span>
          )}
        </div>
        <PeriodPicker {...{ vehicle, period }} />
        <TimeAdvice sources={scene.untimed} />
      </section>
      <Past key={`${period.since} ${period.until}`} {...props} period={period} />
    </main>
  );
}

function Past({ api, scene, views, tiles, theme, vehicle, route, period }: Props & { period: Period }): VNode {
  const { since, until } = period;
  const [held, setAt] = useState(timeIn(route.at));
  const [pointed, setPointed] = useState<number>();
  const at = pointed ?? held;
  const [chosen, setChosen] = useState<FleetEvent>();
  const track = useTrack(api, views.positions, vehicle, period, scene);
  const alerts = useEvents(api, views.alerts, { vehicle, since, until });
  const trips = useEvents(api, views.trips, { vehicle, since, until });
  const { points, gapMs } = track;
  const sensors = useMemo(() => [...new Set(points.flatMap(({ sensors }) => Object.keys(sensors)))], [points]);
  const onChoose = (alert?: FleetEvent): void => {
    setChosen(alert);
    if (alert) setAt(alert.time);
  };
  const onZoom = (from: number, to?: number): void => showPeriod(vehicle, from, to);
  const showTrip = ({ time, start = time, episode, end = episode ? undefined : time }: Entry): void =>
    onZoom(start, end && end + 1);
  return (
    <>
      {views.positions.length > 0 ? (
        <TrackCard
          {...{ track, at, tiles, theme, onChoose }}
          chosen={chosen && (alerts.events.find(({ id }) => id === chosen.id) ?? chosen)}
          alerts={alerts.events}
          onPoint={setAt}
        />
      ) : (
        <section class="card map" aria-label="Track">
          <header>
            <h2>Track</h2>
          </header>
          <Advice show="positions" />
        </section>
      )}
      <div class="sensors">
        {sensors.map((name) => (
          <SensorChart key={name} {...{ name, points, gapMs, at, theme, onZoom }} onPoint={setPointed} />
        ))}
      </div>
      <div class="lists">
        <section class="card" aria-label="Trips">
          <header>
            <h2>Trips</h2>
          </header>
          {views.trips.length > 0 ? (
            <EventList list={trips} none="No trips in this time" isOwn onChoose={showTrip} />
          ) : (
            <Advice show="trips" />
          )}
        </section>
        <section class="card" aria-label="Alerts">
          <header>
            <h2>Alerts</h2>
          </header>
          {views.alerts.length > 0 ? (
            <EventList list={alerts} none="No alerts in this time" chosen={chosen?.id} isOwn onChoose={onChoose} />
          ) : (
            <Advice show="alerts" />
          )}
        </section>
      </div>
    </>
  );
}
