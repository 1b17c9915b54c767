import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { Heard } from '../../src/api/fleet/positions.js';
import type { Tiles } from '../../src/api/routes/dashboard.js';
import type { ViewContent } from '../../src/workflow/spec.js';
import type { Api } from '../api.js';
import { amount } from '../format.js';
import { submitted } from '../hooks.js';
import type { Choice } from '../map/fleet-map.js';
import { MapCard } from '../map/map-card.js';
import { isTracked, type Scene, type Tracked } from '../map/scene.js';
import { go, Link } from '../navigation.js';
import { Empty, Key } from '../parts.js';
import type { Theme } from '../theme.js';
import { Advice } from './advice.js';
import { EventList } from './event-list.js';
import { ageOf, ageText, speedOf } from './phrases.js';
import { useEvents } from './use-events.js';

export interface FleetProps {
  api: Api;
  scene: Scene;
  /** The names of the workflow's views, by what they show. */
  views: Record<ViewContent, string[]>;
  tiles?: Tiles;
  theme: Theme;
}

function Search({ label, value, onType }: { label: string; value: string; onType(text: string): void }): VNode {
  const onInput = (event: Event): void => onType((event.currentTarget as HTMLInputElement).value);
  return <input type="search" placeholder={label} aria-label={label} {...{ value, onInput }} />;
}

/** While it is hidden, it keeps its searches and its view of the map, and asks for nothing. */
export function FleetPage(props: FleetProps & { hidden: boolean; problem?: string }): VNode {
  const { api, scene, views, tiles, theme, hidden, problem } = props;
  const [search, setSearch] = useState('');
  const [words, setWords] = useState('');
  const [choice, setChoice] = useState<Choice>();
  const alerts = useEvents(api, views.alerts, { search: words.trim() }, !hidden);
  const vehicles = hidden ? [] : scene.matching(search);
  const onSearch = (text: string): void => {
    setSearch(text);
    setChoice(undefined);
  };
  const goToFirst = (): void => {
    const [first] = vehicles;
    if (first && !isTracked(first)) go({ vehicle: first.id });
    else setChoice(first && { vehicle: first.id });
  };
  return (
    <main class="workspace fleet" hidden={hidden}>
      <section class="card vehicles" aria-label="Vehicles">
        <header>
          <form onSubmit={submitted(goToFirst)}>
            <Search label="Find a vehicle" value={search} onType={onSearch} />
          </form>
        </header>
        <VehicleList {...{ vehicles, search }} now={scene.now} chosen={choice?.vehicle} onChoose={setChoice} />
      </section>
      <MapCard
        {...{ scene, choice, tiles, theme, problem }}
        vehicles={vehicles.filter(isTracked)}
        search={search.trim()}
        alerts={alerts.events}
        onChoose={setChoice}
        onShowAll={() => onSearch('')}
      />
      <section class="card alerts" aria-label="Alerts">
        <header>
          <h2>Alerts</h2>
          <span class="note" role="status">
            {alerts.events.length > 0 && `${alerts.more ? 'newest ' : ''}${amount(alerts.events.length)}`}
          </span>
          {views.alerts.length > 0 && <Search label="Search alerts" value={words} onType={setWords} />}
        </header>
        {views.alerts.length > 0 ? (
          <EventList
            list={alerts}
            none={words.trim() ? 'No alert has those words' : 'No alerts'}
            chosen={choice?.alert?.id}
            onChoose={(alert) => setChoice({ alert })}
          />
        ) : (
          <Advice show="alerts" />
        )}
        {views.positions.length === 0 && <Advice show="positions" />}
      </section>
    </main>
  );
}

const MOST_LISTED = 200;

interface ListProps {
  vehicles: (Tracked | Heard)[];
  search: string;
  now: number;
  chosen?: string;
  onChoose(choice: Choice): void;
}

function VehicleList({ vehicles, search, now, chosen, onChoose }: ListProps): VNode {
  return (
    <div class="listing">
      {vehicles.length === 0 && <Empty title={search.trim() ? 'No vehicle has that in its name' : 'No vehicles yet'} />}
      <ul>
        {vehicles.slice(0, MOST_LISTED).map((vehicle) => (
          <li key={vehicle.id} class="vehicle" aria-current={vehicle.id === chosen || undefined}>
            <Link to={{ vehicle: vehicle.id }}>{vehicle.id}</Link>
            <span class="muted">{isTracked(vehicle) ? speedOf(vehicle) : 'no position'}</span>
            {isTracked(vehicle) ? (
              <button
                type="button"
                class="cover"
                aria-label={`Show ${vehicle.id} on the map, last fix ${ageText(vehicle, now)}`}
                onClick={() => onChoose({ vehicle: vehicle.id })}
              >
                <Key tone={ageOf(vehicle, now).tone}>{ageText(vehicle, now)}</Key>
              </button>
            ) : (
              <Key tone={ageOf(vehicle, now).tone}>{ageText(vehicle, now)}</Key>
            )}
          </li>
        ))}
      </ul>
      {vehicles.length > MOST_LISTED && (
        <p class="muted">Type part of a name to find one of the other {amount(vehicles.length - MOST_LISTED)}.</p>
      )}
    </div>
  );
}
