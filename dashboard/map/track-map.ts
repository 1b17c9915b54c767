import L from 'leaflet';
import type { FleetEvent } from '../../src/api/fleet/events.js';
import type { Position } from '../../src/api/fleet/fields.js';
import type { TrackPoint } from '../../src/api/fleet/track.js';
import type { Tiles } from '../../src/api/routes/dashboard.js';
import { colour } from '../theme.js';
import { BaseMap, pointOf } from './base-map.js';
import { alertRings, type Placed } from './fleet-map.js';

export type PlacedPoint = TrackPoint & Position;

/** One vehicle's track, its alerts, and where it was at one moment. */
export class TrackMap extends BaseMap {
  private readonly line = L.polyline([], { weight: 3, opacity: 0.75, interactive: false }).addTo(this.map);
  private readonly gaps = L.polyline([], { weight: 1.5, dashArray: '3 6', interactive: false }).addTo(this.map);
  private readonly start = L.circleMarker([0, 0], { radius: 4, weight: 2, fillOpacity: 1, interactive: false });
  private readonly marker = L.circleMarker([0, 0], { radius: 9, weight: 2, fillOpacity: 1, interactive: false });
  private readonly drawAlerts: (alerts: Placed[]) => void;
  private alerts: Placed[] = [];

  constructor(element: HTMLElement, tiles: Tiles | undefined, choose: (alert: FleetEvent) => void) {
    super(element, tiles);
    this.drawAlerts = alertRings(this, choose);
  }

  /** Where two fixes are over `gapMs` apart, the way between them is not known, and is dashed. */
  draw(points: PlacedPoint[], gapMs: number, alerts: Placed[]): void {
    const [legs, gaps]: L.LatLngTuple[][][] = [[], []];
    for (const [index, point] of points.entries()) {
      const before = points[index - 1];
      if (before && point.time - before.time <= gapMs) legs[legs.length - 1].push(pointOf(point));
      else {
        legs.push([pointOf(point)]);
        if (before) gaps.push([pointOf(before), pointOf(point)]);
      }
    }
    this.line.setLatLngs(legs).setStyle({ color: colour('accent') });
    this.gaps.setLatLngs(gaps).setStyle({ color: colour('muted') });
    this.place(this.start, points[0], 'accent', 'card');
    this.alerts = alerts;
    this.drawAlerts(alerts);
    this.fit(L.latLngBounds([...points, ...alerts].map(pointOf)));
  }

  mark(point: PlacedPoint | undefined): void {
    this.place(this.marker, point, 'card', 'accent');
    // An alert at that very place stays in sight.
    this.drawAlerts(this.alerts);
  }

  private place(marker: L.CircleMarker, point: Position | undefined, edge: string, fill: string): void {
    if (!point) return void marker.remove();
    const style = { color: colour(edge), fillColor: colour(fill) };
    marker.setLatLng(pointOf(point)).setStyle(style).addTo(this.map).bringToFront();
  }
}
