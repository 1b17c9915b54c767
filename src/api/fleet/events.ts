/** The alerts or trips of a view, in words: page by page into the past, and then as they come. */

import { redactInJson } from '../../base/redaction.js';
import type { ViewRecord, WorkflowHandle } from '../../runtime/public/handles.js';
import { ALERT } from '../../workflow/spec.js';
import { ownTime, timedView, type Wiring } from './clock.js';
import { fieldsOf, isEpochMs, namesVehicle, type Position, positionIn, vehicleIn } from './fields.js';
import { lastFix, positionViews } from './positions.js';
import { folded } from './units.js';
import { type Origin, type Wording, wordingOf } from './wording.js';

export interface FleetEvent extends Wording, Partial<Position> {
  id: string;
  time: number;
  /** When it began, if the record says. */
  start?: number;
  /** The service that emitted it, or else the view. */
  origin: string;
  vehicle?: string;
  /** An end that the search did not find. It is given so that its start is not taken to be still going on. */
  isUnmatched?: true;
}

export interface EventFilter {
  view: string;
  vehicle?: string;
  /** What lasts is wanted if any of it lies between these. */
  since?: number;
  until?: number;
  /** Each of its words must occur. */
  search?: string;
}

export interface EventPage {
  events: FleetEvent[];
  /** Left out on the last page. All that is newer than `time` has been given. */
  next?: { cursor: string; time: number };
  /** Ask for the news from here. */
  position: number;
}

export interface EventNews {
  events: FleetEvent[];
  position: number;
  /** More waits at the new position. */
  more: boolean;
  /** The view no longer has all that followed the position, so read it anew. */
  gap: boolean;
}

const PAGE = 100;
/** How many records one request looks through, if only some are wanted. */
const SEARCHED = 1000;
/** An older fix does not tell where an alert happened. */
const PLACE_WITHIN_MS = 900_000;

/** `stored` is its record's event time. */
type Stored = FleetEvent & { stored: number };

export class Events {
  private readonly words: string[];
  private readonly isKeyedByVehicle: boolean;
  private readonly key?: string;
  private readonly byArrival: boolean;

  constructor(
    private readonly workflow: Wiring & Pick<WorkflowHandle, 'views' | 'service' | 'emitterOf'>,
    private readonly filter: EventFilter,
  ) {
    const { views } = workflow;
    const [field = '', ...others] = views.list().find(({ name }) => name === filter.view)?.key ?? [];
    const isVehicle = namesVehicle(field) || positionViews(views).some(({ key }) => String(key) === field);
    this.isKeyedByVehicle = isVehicle && others.length === 0;
    this.key = this.isKeyedByVehicle ? filter.vehicle : undefined;
    this.byArrival = timedView(workflow, filter.view).byArrival;
    this.words = folded(filter.search ?? '').match(/\S+/g) ?? [];
  }

  /** Newest first. It reads on past `until`, where the end of a trip or an alert may lie. */
  async page(cursor?: string): Promise<EventPage> {
    const { workflow, filter, key } = this;
    const { view, since, vehicle } = filter;
    const limit = this.words.length > 0 || vehicle !== undefined ? SEARCHED : PAGE;
    const { records, next, position } = await workflow.views.past(view, { key, since, cursor, limit });
    const events = this.wanted(records);
    if (!next && key !== undefined && since !== undefined) {
      const before = await workflow.views.past(view, { key, until: since, limit: 1 });
      const isOpen = ({ episode }: Stored): boolean => episode !== undefined && episode.outcome === undefined;
      events.push(...before.records.map((record) => this.eventOf(record)).filter(isOpen));
    }
    const time = records.at(-1)?.time ?? 0;
    return { events: await this.placed(events), next: next ? { cursor: next, time } : undefined, position };
  }

  /** In the order in which they were stored, so that one with an old time is not missed. */
  async news(from: number): Promise<EventNews> {
    const { workflow, filter, key } = this;
    for await (const { changes, gap, position } of await workflow.views.follow(filter.view, { key, position: from })) {
      const more = position < (workflow.views.list().find(({ name }) => name === filter.view)?.position ?? 0);
      return { events: await this.placed(this.wanted(changes)), position, more, gap };
    }
    return { events: [], position: from, more: false, gap: false };
  }

  private wanted(records: ViewRecord[]): Stored[] {
    const { vehicle, since = -Infinity, until = Infinity } = this.filter;
    return records.flatMap((record): Stored[] => {
      const event = this.eventOf(record);
      const { time, episode } = event;
      if ((this.byArrival ? time : record.time) < since || Math.min(episode?.start ?? time, time) >= until) return [];
      if (vehicle !== undefined && event.vehicle !== vehicle) return [];
      const told = [event.title, event.vehicle, event.origin, episode?.outcome];
      const text = folded([...told, ...event.facts.map(({ text }) => text)].join(' '));
      if (this.words.every((word) => text.includes(word))) return [event];
      return episode?.outcome === undefined ? [] : [{ ...event, isUnmatched: true }];
    });
  }

  private eventOf(kept: ViewRecord): Stored {
    const { key, id, time: stored, value } = kept;
    // A secret would no longer be recognised once it had been reworded or cut.
    const record = fieldsOf(JSON.parse(JSON.stringify(value, redactInJson)));
    // A service may be sure of something only a while after it happened.
    const [time, origin] = [ownTime(kept), this.originOf(id)];
    // A rule gives its start in event time, so its length is measured in that.
    const wording = wordingOf(record, this.byArrival && origin.when !== undefined ? stored : time, origin);
    const vehicle = this.isKeyedByVehicle ? key : vehicleIn(record);
    const start = [record.start, record.window_start].find(isEpochMs);
    return { id, time, stored, start, origin: origin.name, vehicle, ...positionIn(record), ...wording };
  }

  private originOf(id: string): Origin {
    const name = this.workflow.emitterOf(id);
    if (name === undefined) return { name: this.filter.view };
    const { use, params } = this.workflow.service(name);
    return { name, when: use === ALERT ? String(params.when) : undefined };
  }

  /** One with no position of its own happened where its vehicle then was. */
  private async placed(events: Stored[]): Promise<FleetEvent[]> {
    const { views } = this.workflow;
    for (const { name } of positionViews(views)) {
      const view = timedView(this.workflow, name);
      const places = events.map(async (event) => {
        const { vehicle: key, time, stored } = event;
        if (key === undefined || event.lat !== undefined || event.isUnmatched) return;
        const since = time - PLACE_WITHIN_MS;
        const fix = await lastFix(views, view, { key, time, stored, since });
        if (fix && fix.time >= since) Object.assign(event, { lat: fix.lat, lon: fix.lon });
      });
      await Promise.all(places);
    }
    return events.map(({ stored: _stored, ...event }) => event);
  }
}
