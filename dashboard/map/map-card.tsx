import type { VNode } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import type { FleetEvent } from '../../src/api/fleet/events.js';
import { placeText } from '../../src/api/fleet/units.js';
import type { Tiles } from '../../src/api/routes/dashboard.js';
import { TimeAdvice } from '../fleet/advice.js';
import { AlertNote } from '../fleet/event-list.js';
import { AGES, ageOf, ageText, joined, speedOf } from '../fleet/phrases.js';
import { amount, counted } from '../format.js';
import { Link } from '../navigation.js';
import { Empty, Key } from '../parts.js';
import type { Theme } from '../theme.js';
import { type Choice, FleetMap, isPlaced } from './fleet-map.js';
import type { Scene, Tracked } from './scene.js';

/** The list has them all. */
const NEWEST_ALERTS = 25;

interface Props {
  scene: Scene;
  /** Those that the search leaves. */
  vehicles: Tracked[];
  alerts: FleetEvent[];
  search: string;
  choice?: Choice;
  problem?: string;
  tiles?: Tiles;
  theme: Theme;
  onChoose(choice?: Choice): void;
  onShowAll(): void;
}

export function MapCard(props: Props): VNode {
  const { scene, vehicles, search, choice, onChoose } = props;
  const holder = useRef<HTMLDivElement>(null);
  const [map, setMap] = useState<FleetMap>();
  const alerts = search ? [] : props.alerts.slice(0, NEWEST_ALERTS).filter(isPlaced).reverse();
  const cells = search ? [] : scene.worstCells();
  const alert = choice?.alert && (props.alerts.find(({ id }) => id === choice.alert.id) ?? choice.alert);
  // An alert with no known place leads to its vehicle.
  const id = alert && !isPlaced(alert) ? alert.vehicle : choice?.vehicle;
  const followed = id === undefined ? undefined : scene.vehicles.get(id);
  const pinned = followed ?? (alert && isPlaced(alert) ? alert : undefined);
  if (alert && isPlaced(alert) && !alerts.includes(alert)) alerts.push(alert);
  const { now } = scene;

  useEffect(() => {
    const made = new FleetMap(holder.current as HTMLElement, props.tiles, onChoose);
    setMap(made);
    return () => made.close();
  }, []);
  useEffect(() => {
    if (map) map.fitting = true;
  }, [search]);
  useEffect(() => {
    if (!pinned) return;
    map?.goTo(pinned);
    holder.current?.scrollIntoView({ block: 'nearest' });
  }, [choice]);
  useEffect(() => {
    if (!map) return;
    if (!pinned) map.unpin();
    else {
      const note = followed ? <VehicleNote vehicle={followed} now={now} /> : <AlertNote alert={alert as FleetEvent} />;
      map.pin(pinned, note, onChoose);
    }
    map.draw({ now, vehicles, cells, alerts, followed });
  });

  const showAll = (): void => {
    if (map) map.fitting = true;
    props.onShowAll();
  };
  return (
    <section class="card map" aria-label="Map">
      <header>
        <h2>Map</h2>
        <span class="note" role="status">
          {props.problem ?? (alert && !isPlaced(alert) && 'Where that alert happened is not known.')}
        </span>
        <button type="button" onClick={showAll}>
          Show all
        </button>
      </header>
      <TimeAdvice sources={scene.untimed} />
      <div class="ground">
        <div ref={holder} role="application" aria-label="Arrow keys pan the map; plus and minus zoom" />
        {scene.vehicles.size + cells.length + alerts.length === 0 && (
          <Empty title="No positions yet">
            Records with <code>vehicle</code>, <code>lat</code> and <code>lon</code> appear here.
          </Empty>
        )}
      </div>
      <footer>
        <span class="muted">{counted(vehicles.length, 'vehicle')}</span>
        {AGES.map((age) => {
          const count = vehicles.filter((vehicle) => ageOf(vehicle, now) === age).length;
          return (
            count > 0 && (
              <Key key={age.tone} tone={age.tone}>
                {amount(count)} {age.label}
              </Key>
            )
          );
        })}
        {cells.length > 0 &&
          ['slow', 'congested', 'jammed'].map((level) => (
            <Key key={level} tone={`${level} cell`}>
              {cells.filter((cell) => cell.level === level).length} {level}
            </Key>
          ))}
        {alerts.length > 0 && <Key tone="alert">newest alerts</Key>}
      </footer>
    </section>
  );
}

function VehicleNote({ vehicle, now }: { vehicle: Tracked; now: number }): VNode {
  return (
    <>
      <h3>{vehicle.id}</h3>
      <p>{joined(speedOf(vehicle), ageText(vehicle, now))}</p>
      <p class="muted">{placeText(vehicle)}</p>
      <Link to={{ vehicle: vehicle.id }}>Track, trips and alerts</Link>
    </>
  );
}
