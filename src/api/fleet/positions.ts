/** Where vehicles are and were, from the views that show positions. */

import type { ViewInfo, ViewRecord, WorkflowViews } from '../../runtime/public/handles.js';
import { fixTime, type TimedView } from './clock.js';
import { fieldsOf, numberIn, type Position, positionIn } from './fields.js';

/** A vehicle, and the time of its last record. */
export interface Heard {
  id: string;
  time: number;
}

/** Its time is that of the fix that gave the position. */
export interface Vehicle extends Heard, Position {
  /** Metres a second. */
  speed?: number;
}

export const hasPosition = (vehicle: Heard): vehicle is Vehicle => 'lat' in vehicle;

export const positionViews = (views: WorkflowViews): ViewInfo[] =>
  views.list().filter(({ show }) => show === 'positions');

export function fixOf(id: string, time: number, value: unknown): Vehicle | undefined {
  const record = fieldsOf(value);
  const [position, speed = -1] = [positionIn(record), numberIn(record, ['speed'])];
  // Phones say -1 for an unknown speed.
  return position && { id, time, ...position, speed: speed < 0 ? undefined : Math.round(speed * 100) / 100 };
}

const placed = (view: TimedView, record: ViewRecord): Vehicle | undefined =>
  fixOf(record.key, fixTime(view, record), record.value);

/** Most of the time one of the last few has a position. A tracker in a garage may send many without. */
const LOOKS_BACK = [10, 2000];

/** A vehicle's newest fix with a position up to `time`, of those with event times from `since` to `stored`. */
export async function lastFix(
  views: WorkflowViews,
  view: TimedView,
  { key, since, time, stored = time }: { key: string; since?: number; time: number; stored?: number },
): Promise<Vehicle | undefined> {
  const until = (view.byArrival ? stored : time) + 1;
  let cursor: string | undefined;
  let newest: Vehicle | undefined;
  for (const limit of LOOKS_BACK) {
    const { records, next } = await views.past(view.name, { key, since, until, limit, cursor });
    for (const record of records) {
      const fix = placed(view, record);
      if (fix && fix.time <= time && fix.time > (newest?.time ?? -Infinity)) newest = fix;
      // No fix is newer than its event time, so none further back can be newer than this one.
      if (newest && newest.time >= record.time) return newest;
    }
    if (!next) break;
    cursor = next;
  }
  return newest;
}

export const MOST_VEHICLES = 10_000;
const PAGE = 2000;
/** A fix that arrived this soon is taken as the newest, which spares a look at each live vehicle's past. */
const PROMPT_MS = 5000;

/** Reads each vehicle's latest record rather than all changes, so the cost does not grow with the rate. */
export class LatestPositions {
  private position?: number;
  /** By key. */
  private readonly seen = new Map<string, Pick<ViewRecord, 'id' | 'time'>>();

  constructor(
    private readonly views: WorkflowViews,
    private readonly view: TimedView,
  ) {}

  /** Gives the vehicles that have a new record since the last call. */
  async *news(): AsyncGenerator<Vehicle | Heard> {
    const { views, view, seen } = this;
    let page = await views.latest(view.name, { limit: 1 });
    const { position } = page;
    if (position === this.position) return;
    for (let read = 0; ; page = await views.latest(view.name, { limit: PAGE, cursor: page.next })) {
      for (const record of page.records) {
        const { key, id, time } = record;
        const before = seen.get(key);
        if (before?.id === id) continue;
        const since = before && before.time <= time ? before.time : undefined;
        const own = placed(view, record);
        const fix = own && time - own.time <= PROMPT_MS ? own : await lastFix(views, view, { key, since, time });
        seen.set(key, { id, time });
        yield fix ?? { id: key, time: fixTime(view, record) };
      }
      read += page.records.length;
      if (!page.next || read >= MOST_VEHICLES) break;
    }
    this.position = position;
  }
}
