import { cellToBoundary, isValidCell } from 'h3-js';
import L from 'leaflet';
import type { FleetEvent } from '../../src/api/fleet/events.js';
import type { Position } from '../../src/api/fleet/fields.js';
import type { Cell } from '../../src/api/fleet/sampler.js';
import type { Tiles } from '../../src/api/routes/dashboard.js';
import { AGES, ageOf, ageText, joined, speedOf } from '../fleet/phrases.js';
import { moment, shortened } from '../format.js';
import { colour } from '../theme.js';
import { BaseMap, Layers, pointOf } from './base-map.js';
import type { Tracked } from './scene.js';
import { plain } from './text.js';

export type Placed = FleetEvent & Position;
export const isPlaced = (event: FleetEvent): event is Placed => event.lat !== undefined;

export type Choice = { vehicle: string; alert?: undefined } | { alert: FleetEvent; vehicle?: undefined };

export interface Picture {
  now: number;
  vehicles: Tracked[];
  cells: Cell[];
  alerts: Placed[];
  /** It has a note, and so needs no label. */
  followed?: Tracked;
}

/** With more than this many in view, labels would hide the map. */
const MOST_LABELS = 40;

/** Draws alerts as rings, on the fleet's map or on a vehicle's. */
export function alertRings(base: BaseMap, choose: (alert: FleetEvent) => void): (alerts: Placed[]) => void {
  const rings = new Layers(base.map, (latest: () => Placed) => {
    const ring = L.circleMarker(pointOf(latest()), { radius: 5, weight: 2.5, fillOpacity: 0.95 });
    base.describeOnHover(ring, () => joined(latest().title, latest().vehicle, moment(latest().time)));
    return ring.on('click', () => choose(latest()));
  });
  return (alerts) => {
    const style = { color: colour('bad'), fillColor: colour('card') };
    const keyed = alerts.map((alert): [string, Placed] => [alert.id, alert]);
    rings.draw(keyed, (ring, alert) => ring.setLatLng(pointOf(alert)).setStyle(style).bringToFront());
  };
}

export class FleetMap extends BaseMap {
  private picture: Picture = { now: 0, vehicles: [], cells: [], alerts: [] };
  private readonly trails = L.polyline([], { weight: 1.5, opacity: 0.25, interactive: false }).addTo(this.map);
  private readonly cells = new Layers(this.map, (latest: () => Cell) => {
    const polygon = L.polygon(cellToBoundary(latest().cell), { weight: 1, opacity: 0.45 });
    this.describeOnHover(polygon, () => {
      const { level, direction, cell } = latest();
      return joined(`${level}${direction && `, heading ${direction}`}`, cell);
    });
    return polygon.addTo(this.map).bringToBack();
  });
  private readonly dots = new Layers(this.map, (latest: () => Tracked) => {
    const dot = L.circleMarker(pointOf(latest()), { stroke: false, fillOpacity: 0.9 });
    this.describeOnHover(dot, () => joined(latest().id, speedOf(latest()), ageText(latest(), this.picture.now)));
    return dot.on('click', () => this.choose({ vehicle: latest().id }));
  });
  private readonly labels = new Layers(this.map, (latest: () => Tracked) =>
    L.tooltip(pointOf(latest()), { direction: 'auto', permanent: true, className: 'name' }),
  );
  private readonly drawAlerts = alertRings(this, (alert) => this.choose({ alert }));

  constructor(
    element: HTMLElement,
    tiles: Tiles | undefined,
    private readonly choose: (choice: Choice) => void,
  ) {
    super(element, tiles);
    this.map.on('moveend', () => this.drawLabels());
  }

  draw(picture: Picture): void {
    this.picture = picture;
    const { now, vehicles, alerts } = picture;
    const cells = picture.cells.filter(({ cell }) => isValidCell(cell));
    const tones = [...AGES.map(({ tone }) => tone), 'slow', 'congested', 'jammed'];
    const colours = Object.fromEntries(tones.map((tone) => [tone, colour(tone)]));
    this.cells.draw(
      cells.map((cell) => [cell.cell, cell]),
      (polygon, { level }) => polygon.setStyle({ color: colours[level], fillOpacity: level === 'slow' ? 0.12 : 0.2 }),
    );
    const moving = vehicles.filter((vehicle) => ageOf(vehicle, now) === AGES[0]);
    this.trails.setStyle({ color: colours.accent }).setLatLngs(moving.map(({ trail }) => trail));
    const radius = Math.max(2, Math.min(5.5, 75 / Math.sqrt(vehicles.length)));
    this.dots.draw(
      vehicles.map((vehicle) => [vehicle.id, vehicle]),
      (dot, vehicle) => dot.setLatLng(pointOf(vehicle)).setStyle({ radius, color: colours[ageOf(vehicle, now).tone] }),
    );
    this.drawAlerts(alerts);
    const corners = cells.flatMap(({ cell }) => cellToBoundary(cell));
    this.fit(L.latLngBounds([...vehicles.map(pointOf), ...alerts.map(pointOf), ...corners]));
    this.drawLabels();
    this.refreshTooltip();
  }

  private drawLabels(): void {
    const { vehicles, now, followed } = this.picture;
    const view = this.map.getBounds();
    const inView = vehicles.filter((vehicle) => vehicle !== followed && view.contains(pointOf(vehicle)));
    const taken: L.Point[] = [];
    const labelled = (inView.length > MOST_LABELS ? [] : inView).filter((vehicle) => {
      const at = this.map.latLngToContainerPoint(pointOf(vehicle));
      const covers = taken.some(({ x, y }) => Math.abs(x - at.x) < 150 && Math.abs(y - at.y) < 15);
      return !covers && taken.push(at);
    });
    this.labels.draw(
      labelled.map((vehicle) => [vehicle.id, vehicle]),
      (label, vehicle) =>
        label.setLatLng(pointOf(vehicle)).setContent(plain(joined(shortened(vehicle.id, 24), ageText(vehicle, now)))),
    );
  }
}
