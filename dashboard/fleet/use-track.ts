import { useState } from 'preact/hooks';
import type { TrackPage, TrackPoint } from '../../src/api/fleet/track.js';
import type { Api, ApiError } from '../api.js';
import { usePolling } from '../hooks.js';
import type { Period } from './period.js';

const POLL_MS = 2000;
/** The end of a track is read again, since fixes may come out of order. */
const REREAD_MS = 60_000;
/** A track that has grown by this many points is read anew, in longer steps. */
const MOST_GROWTH = 5000;

export interface Track {
  points: TrackPoint[];
  /** Points further apart than this have a silence between them. */
  gapMs: number;
  isLoading: boolean;
  error?: ApiError;
}

interface Part {
  points: TrackPoint[];
  stepMs?: number;
  /** How many points its first reading gave. */
  first?: number;
}

function trackOf(parts: Part[], isLoading: boolean): Track {
  const points = parts.flatMap((part) => part.points).sort((a, b) => a.time - b.time);
  const intervals = points.slice(1).map(({ time }, index) => time - points[index].time);
  const usual = intervals.sort((a, b) => a - b)[intervals.length >> 1] ?? 0;
  return { points, gapMs: Math.max(60_000, 5 * usual, ...parts.map(({ stepMs = 0 }) => 2 * stepMs)), isLoading };
}

export function useTrack(api: Api, views: string[], vehicle: string, period: Period, clock: { now: number }): Track {
  const [track, setTrack] = useState<Track>({ points: [], gapMs: 0, isLoading: true });
  const error = usePolling(
    POLL_MS,
    (isWanted) => {
      const parts = views.map((): Part => ({ points: [] }));
      let readAt = -Infinity;
      return async () => {
        // A time that is over seldom gains a fix, and a view in order of arrival is read to its end to find one.
        if ((period.until ?? Infinity) < readAt - REREAD_MS && clock.now < readAt + REREAD_MS) return;
        for (const [index, view] of views.entries()) {
          let part = parts[index];
          if (part.first === undefined || part.points.length > part.first + MOST_GROWTH) part = { points: [] };
          const { stepMs = 1 } = part;
          const last = part.points.findLast(({ time }) => time <= clock.now)?.time ?? 0;
          const since = Math.max(period.since, Math.floor((last - REREAD_MS) / stepMs) * stepMs);
          part = { ...part, points: part.points.filter(({ time }) => time < since) };
          for (let [cursor, more]: [string | undefined, boolean] = [undefined, true]; more; ) {
            const query = { view, vehicle, since, until: period.until, stepMs: part.stepMs, cursor };
            const page: TrackPage = await api.get('dashboard/track', query);
            if (!isWanted()) return;
            part = { ...part, points: [...part.points, ...page.points], stepMs: page.stepMs };
            [cursor, more] = [page.next, page.next !== undefined];
            if (more) setTrack(trackOf(parts.with(index, part), true));
          }
          parts[index] = { first: part.points.length, ...part };
        }
        readAt = clock.now;
        setTrack(trackOf(parts, false));
      };
    },
    [api, String(views)],
  );
  return { ...track, error };
}
