/** The alerts or trips that a list has loaded from its views. */
import type { EventFilter, EventNews, EventPage, FleetEvent } from '../../src/api/fleet/events.js';
import type { Api } from '../api.js';

export type Filter = Omit<EventFilter, 'view'>;

/** The start and the end of something that lasts make one entry. */
export interface Entry extends FleetEvent {
  end?: number;
}

export const PAGE_ENTRIES = 100;
const MOST_NEWS = 5000;

type Reading = Pick<EventPage, 'next' | 'position'>;

export class EventLog {
  /** How many entries the list shows. */
  wanted = PAGE_ENTRIES;
  private readonly events = new Map<string, FleetEvent>();
  private readonly readings = new Map<string, Reading>();
  private taken = 0;

  constructor(
    private readonly api: Pick<Api, 'get'>,
    private readonly views: string[],
    private readonly filter: Filter,
  ) {}

  /** Takes in what is new, and then pages back until the list is full. It pauses after each answer. */
  async *load(): AsyncGenerator<void> {
    const { api, filter, readings } = this;
    for (const [view, reading] of readings) {
      for (let more = true; more; yield) {
        const news = await api.get<EventNews>('dashboard/events/news', { ...filter, view, position: reading.position });
        // A list that stays open for days would otherwise grow without end.
        if (news.gap || this.taken > MOST_NEWS) {
          this.taken = 0;
          for (const held of [readings, this.events]) held.clear();
          break;
        }
        this.add(news.events);
        this.taken += news.events.length;
        ({ position: reading.position, more } = news);
      }
    }
    for (let view = this.behind(); view !== undefined; view = this.behind()) {
      const reading = readings.get(view);
      if (reading && this.entries().length >= this.wanted) return;
      const page = await api.get<EventPage>('dashboard/events', { ...filter, view, cursor: reading?.next?.cursor });
      readings.set(view, { next: page.next, position: reading?.position ?? page.position });
      this.add(page.events);
      yield;
    }
  }

  /** Newest first, as far back as every view has been read. */
  entries(): Entry[] {
    const entries = new Map<string, Entry>();
    for (const event of this.events.values()) {
      const { id, origin, vehicle, episode } = event;
      const key = episode ? JSON.stringify([origin, vehicle, episode.kind, episode.start]) : id;
      const other = entries.get(key);
      const [start, end] =
        episode?.outcome === undefined ? [event, other?.end === undefined ? undefined : other] : [other, event];
      entries.set(key, end ? joined(start, end) : event);
    }
    const reached = Math.max(...this.views.map((view) => this.reached(view)));
    return [...entries.values()]
      .filter(({ time, isUnmatched }) => time >= reached && !isUnmatched)
      .sort((a, b) => b.time - a.time);
  }

  get hasOlder(): boolean {
    return this.behind() !== undefined;
  }

  private add(events: FleetEvent[]): void {
    for (const event of events) this.events.set(event.id, event);
  }

  private reached(view: string): number {
    const reading = this.readings.get(view);
    return reading ? (reading.next?.time ?? -Infinity) : Infinity;
  }

  /** The view that has been read least far back, unless all are at their end. */
  private behind(): string | undefined {
    const open = this.views.filter((view) => this.reached(view) > -Infinity);
    return open.sort((a, b) => (this.reached(a) < this.reached(b) ? 1 : -1))[0];
  }
}

/** It has the time, the place and the readings of its start, if that is known. The end of a trip tells all of it. */
function joined(start: FleetEvent | undefined, end: Entry): Entry {
  const { title, episode, facts } = end;
  const begun = start ?? { ...end, time: episode?.start ?? end.time };
  return { ...begun, title, episode, facts: episode?.outcome ? begun.facts : facts, end: end.end ?? end.time };
}
