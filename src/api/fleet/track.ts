/** A vehicle's fixes over some time, thinned to what a map and a chart can show. */

import type { WorkflowHandle } from '../../runtime/public/handles.js';
import { fixTime, timedView, type Wiring } from './clock.js';
import { fieldsOf, numberIn, type Position, positionIn, readingsIn } from './fields.js';
import { isTime } from './wording.js';

export interface TrackPoint extends Partial<Position> {
  time: number;
  /** In the units of the record. */
  sensors: Record<string, number | boolean>;
}

export interface TrackQuery {
  view: string;
  vehicle: string;
  since: number;
  until?: number;
  /** Left out: it follows from the first and the last fix. */
  stepMs?: number;
  cursor?: string;
}

export interface TrackPage {
  points: TrackPoint[];
  /** The fixes of each such span are thinned together. */
  stepMs: number;
  next?: string;
}

const STEPS = 1000;
const PAGE = 5000;
const MOST_SENSORS = 24;
/** They are names, or say how a fix was made, or make no sense as a line. */
const UNCHARTED = new Set(['kind', 'route', 'cell', 'heading', 'speedDerived', 'jumped']);

export async function readTrack(
  workflow: Wiring & Pick<WorkflowHandle, 'views'>,
  query: TrackQuery,
): Promise<TrackPage> {
  const { vehicle: key, since, until = Infinity, cursor } = query;
  const [{ views }, view] = [workflow, timedView(workflow, query.view)];
  // A fix may have arrived at any time after it was taken.
  const stored = view.byArrival ? undefined : query.until;
  const { records, next } = await views.past(view.name, {
    key,
    since,
    until: stored,
    cursor,
    order: 'oldest',
    limit: PAGE,
  });
  const points = records
    .map((record) => ({ time: fixTime(view, record), value: record.value }))
    .filter(({ time }) => time >= since && time < until)
    .sort((a, b) => a.time - b.time)
    .map(pointOf);
  let { stepMs } = query;
  if (stepMs === undefined) {
    // A fix from a clock that runs ahead must not make the steps coarse.
    const end = Math.max(since, Math.min(stored ?? Infinity, Date.now()));
    const [last] = (await views.past(view.name, { key, since, until: end, limit: 1 })).records;
    const spanMs = last ? Math.min(until, last.time) - (points[0]?.time ?? since) : 0;
    stepMs = Math.max(1, Math.ceil(spanMs / STEPS));
  }
  return { points: thinned(points, stepMs), stepMs, next };
}

function pointOf({ time, value }: { time: number; value: unknown }): TrackPoint {
  const record = fieldsOf(value);
  const sensors = readingsIn(record).flatMap(([name, reading]): [string, number | boolean][] => {
    if (UNCHARTED.has(name) || isTime(name, reading)) return [];
    if (typeof reading === 'boolean') return [[name, reading]];
    // A leading zero marks a code, such as a driver's card.
    const number = /^0\d/.test(String(reading)) ? undefined : numberIn({ reading }, ['reading']);
    return number === undefined || (name === 'speed' && number < 0) ? [] : [[name, number]];
  });
  return { time, ...positionIn(record), sensors: Object.fromEntries(sensors.slice(0, MOST_SENSORS)) };
}

/** Of each step, it keeps the first and the last position, the sharpest corner, and each sensor's extremes. */
export function thinned(points: TrackPoint[], stepMs: number): TrackPoint[] {
  const steps = new Map<number, TrackPoint[]>();
  for (const point of points) {
    const step = Math.floor(point.time / stepMs);
    steps.set(step, steps.get(step) ?? []);
    steps.get(step)?.push(point);
  }
  return [...steps.values()].flatMap((step) => {
    const kept = new Set(outline(step.filter((point) => 'lat' in point) as (TrackPoint & Position)[]));
    for (const name of new Set(step.flatMap(({ sensors }) => Object.keys(sensors)))) {
      const readings = step.filter(({ sensors }) => Object.hasOwn(sensors, name));
      for (const sign of [1, -1]) kept.add(highest(readings, ({ sensors }) => sign * Number(sensors[name])));
    }
    return step.filter((point) => kept.has(point));
  });
}

function outline(points: (TrackPoint & Position)[]): TrackPoint[] {
  if (points.length <= 3) return points;
  const [first, last] = [points[0], points[points.length - 1]];
  const squeeze = Math.cos((first.lat * Math.PI) / 180);
  const apart = (a: Position, b: Position): number => Math.hypot(a.lat - b.lat, (a.lon - b.lon) * squeeze);
  return [first, highest(points, (point) => apart(first, point) + apart(point, last)), last];
}

const highest = <T>(items: T[], score: (item: T) => number): T =>
  items.reduce((best, item) => (score(item) > score(best) ? item : best));
