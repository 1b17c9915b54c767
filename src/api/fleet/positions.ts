/** Where vehicles are and were, from the views that show positions. */

import type { ViewInfo, ViewRecord, WorkflowViews } from '../../runtime/public/handles.js';
import { fieldsOf, numberIn, type Position, positionIn } from './fields.js';

export interface Vehicle extends Position {
  id: string;
  /** That of the fix that gave the position. */
  time: number;
  /** Metres a second. */
  speed?: number;
}

export const positionViews = (views: WorkflowViews): ViewInfo[] =>
  views.list().filter(({ show }) => show === 'positions');

export function fixOf(id: string, time: number, value: unknown): Vehicle | undefined {
  const record = fieldsOf(value);
  const [position, speed = -1] = [positionIn(record), numberIn(record, ['speed'])];
  // Phones say -1 for an unknown speed.
  return position && { id, time, ...position, speed: speed < 0 ? undefined : Math.round(speed * 100) / 100 };
}

const placed = ({ key, time, value }: ViewRecord): Vehicle | undefined => fixOf(key, time, value);

/** Most of the time one of the last few has a position. A tracker in a garage may send many without. */
const LOOKS_BACK = [10, 2000];

/** A vehicle's last fix with a position, from `since` up to and including `time`. */
export async function lastFix(
  views: WorkflowViews,
  view: string,
  { key, since, time }: { key: string; since?: number; time: number },
): Promise<Vehicle | undefined> {
  let cursor: string | undefined;
  for (const limit of LOOKS_BACK) {
    const { records, next } = await views.past(view, { key, since, until: time + 1, limit, cursor });
    const found = records.find(placed);
    if (found || !next) return found && placed(found);
    cursor = next;
  }
  return undefined;
}

export const MOST_VEHICLES = 10_000;
const PAGE = 2000;

/** Reads each vehicle's latest record rather than all changes, so the cost does not grow with the rate. */
export class LatestPositions {
  private position?: number;
  /** By key. */
  private readonly seen = new Map<string, Pick<ViewRecord, 'id' | 'time'>>();

  constructor(
    private readonly views: WorkflowViews,
    private readonly view: string,
  ) {}

  /** Gives the vehicles that have a new position since the last call. */
  async *news(): AsyncGenerator<Vehicle> {
    const { views, view, seen } = this;
    let page = await views.latest(view, { limit: 1 });
    const { position } = page;
    if (position === this.position) return;
    for (let read = 0; ; page = await views.latest(view, { limit: PAGE, cursor: page.next })) {
      for (const record of page.records) {
        const { key, id, time } = record;
        const before = seen.get(key);
        if (before?.id === id) continue;
        const since = before && before.time <= time ? before.time : undefined;
        const fix = placed(record) ?? (await lastFix(views, view, { key, since, time }));
        seen.set(key, { id, time });
        if (fix) yield fix;
      }
      read += page.records.length;
      if (!page.next || read >= MOST_VEHICLES) break;
    }
    this.position = position;
  }
}
