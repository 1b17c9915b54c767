import type { ComponentChildren, VNode } from 'preact';
import type { FleetEvent } from '../../src/api/fleet/events.js';
import { placeText } from '../../src/api/fleet/units.js';
import { moment } from '../format.js';
import { isPlaced } from '../map/fleet-map.js';
import { Link } from '../navigation.js';
import { Empty, Key, Problems } from '../parts.js';
import type { Entry } from './event-log.js';
import { detailOf } from './phrases.js';
import type { Events } from './use-events.js';

interface Props {
  list: Events;
  /** What an empty list says. */
  none: string;
  chosen?: string;
  /** On a vehicle's own page, its name is left out. */
  isOwn?: boolean;
  onChoose(event: Entry): void;
}

/** Alerts or trips, newest first. */
export function EventList({ list, none, chosen, isOwn, onChoose }: Props): VNode {
  const { events, error, isLoading, more } = list;
  return (
    <div class="listing">
      {error && error.status > 0 && <Problems problems={error.problems} />}
      {events.length === 0 && !error && <Empty title={isLoading ? 'Looking…' : none} />}
      <ul>
        {events.map((event) => (
          <li key={event.id} class="event" aria-current={event.id === chosen || undefined}>
            <p>
              <button type="button" class="cover" onClick={() => onChoose(event)}>
                {event.title}
              </button>
              {!isOwn && <VehicleLink event={event}>{event.vehicle}</VehicleLink>}
            </p>
            <time dateTime={new Date(event.time).toISOString()}>{moment(event.time)}</time>
            <p class="detail">{detailOf(event)}</p>
            <Ongoing event={event} />
            <p class="detail muted">{isPlaced(event) ? placeText(event) : 'Place not known'}</p>
          </li>
        ))}
      </ul>
      {more && events.length > 0 && (
        <button type="button" disabled={isLoading} onClick={more}>
          {isLoading ? 'Looking…' : 'Show older'}
        </button>
      )}
    </div>
  );
}

/** A trip's title already says that it is under way. */
function Ongoing({ event: { episode } }: { event: FleetEvent }): VNode | null {
  if (!episode || episode.outcome !== undefined || episode.kind === 'trip') return null;
  return (
    <p class="detail ongoing">
      <Key tone="bad">Still going on</Key>
    </p>
  );
}

function VehicleLink({ event, children }: { event: FleetEvent; children: ComponentChildren }): VNode | null {
  const { vehicle, time } = event;
  return vehicle === undefined ? null : <Link to={{ vehicle, at: String(time) }}>{children}</Link>;
}

export function AlertNote({ alert, isOwn }: { alert: FleetEvent; isOwn?: boolean }): VNode {
  return (
    <>
      <h3>{alert.title}</h3>
      <p>{detailOf(alert)}</p>
      <Ongoing event={alert} />
      <p class="muted">{moment(alert.time)}</p>
      {!isOwn && <VehicleLink event={alert}>{alert.vehicle} at that time</VehicleLink>}
    </>
  );
}
