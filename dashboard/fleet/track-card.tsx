import type { VNode } from 'preact';
import { useEffect, useMemo, useRef, useState } from 'preact/hooks';
import type { FleetEvent } from '../../src/api/fleet/events.js';
import { placeText } from '../../src/api/fleet/units.js';
import type { Tiles } from '../../src/api/routes/dashboard.js';
import { moment } from '../format.js';
import { isPlaced } from '../map/fleet-map.js';
import { type PlacedPoint, TrackMap } from '../map/track-map.js';
import { Empty } from '../parts.js';
import type { Theme } from '../theme.js';
import { AlertNote } from './event-list.js';
import { joined } from './phrases.js';
import type { Track } from './use-track.js';

interface Props {
  track: Track;
  alerts: FleetEvent[];
  chosen?: FleetEvent;
  at?: number;
  tiles?: Tiles;
  theme: Theme;
  onPoint(at?: number): void;
  onChoose(alert?: FleetEvent): void;
}

export function TrackCard({ track, alerts, chosen, at, tiles, theme, onPoint, onChoose }: Props): VNode {
  const holder = useRef<HTMLDivElement>(null);
  const [map, setMap] = useState<TrackMap>();
  const points = useMemo(() => track.points.filter((point): point is PlacedPoint => 'lat' in point), [track.points]);
  const index = Math.max(
    0,
    points.findLastIndex(({ time }) => time <= (at ?? Infinity)),
  );
  const point: PlacedPoint | undefined = points[index];
  const reading = point && joined(moment(point.time), placeText(point));

  useEffect(() => {
    const made = new TrackMap(holder.current as HTMLElement, tiles, onChoose);
    setMap(made);
    return () => made.close();
  }, []);
  useEffect(() => map?.draw(points, track.gapMs, alerts.filter(isPlaced)), [map, points, alerts, theme]);
  useEffect(() => map?.mark(point), [map, point, alerts, theme]);
  useEffect(() => {
    if (!chosen || !isPlaced(chosen)) return map?.unpin();
    map?.goTo(chosen);
    map?.pin(chosen, <AlertNote alert={chosen} isOwn />, onChoose);
    holder.current?.scrollIntoView({ block: 'nearest' });
  }, [chosen?.id, chosen?.episode?.outcome]);

  const slide = (event: Event): void => {
    const to = (event.currentTarget as HTMLInputElement).valueAsNumber;
    onPoint(to < points.length - 1 ? points[to].time : undefined);
  };
  return (
    <section class="card map" aria-label="Track">
      <header>
        <h2>Track</h2>
        <span class="note" role="status">
          {track.error?.message ?? (track.isLoading && points.length > 0 ? 'Loading…' : reading)}
        </span>
      </header>
      <div class="ground">
        <div ref={holder} role="application" aria-label="Arrow keys pan the map; plus and minus zoom" />
        {points.length === 0 && !alerts.some(isPlaced) && (
          <Empty title={track.isLoading ? 'Loading…' : 'No positions in this time'} />
        )}
      </div>
      <footer>
        <input
          type="range"
          aria-label="Moment"
          aria-valuetext={reading}
          max={Math.max(0, points.length - 1)}
          value={index}
          disabled={points.length < 2}
          onInput={slide}
        />
      </footer>
    </section>
  );
}
