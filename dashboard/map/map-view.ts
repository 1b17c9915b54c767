import { cellToBoundary, isValidCell } from 'h3-js';
import L from 'leaflet';
import type { Tiles } from '../../src/api/routes/dashboard.js';
import { moment } from '../format.js';
import { colour } from '../theme.js';
import { addGraticule } from './graticule.js';
import type { Scene, Track } from './scene.js';
import { plain } from './text.js';

/** A vehicle that has not been seen for this long fades. */
const FRESH_MS = 20_000;

const describe = ({ id, speed, lat, lon }: Track): string =>
  [id, speed !== undefined && `speed ${speed}`, `${lat.toFixed(4)}, ${lon.toFixed(4)}`].filter(Boolean).join(' · ');

export class MapView {
  private readonly map: L.Map;
  private readonly drawn = L.layerGroup();
  private readonly label = L.tooltip({ direction: 'top', permanent: true, offset: [0, -4] });
  private readonly resizing: ResizeObserver;
  /** The view takes in everything until the user moves it. */
  private fitting = true;
  private followed?: string;

  constructor(
    element: HTMLElement,
    private readonly scene: Scene,
    tiles?: Tiles,
  ) {
    const map = L.map(element, { preferCanvas: true, zoomControl: false, zoomSnap: 0.25, maxZoom: 19 });
    this.map = map;
    map.attributionControl.setPrefix(false);
    L.control.scale({ imperial: false, position: 'bottomright' }).addTo(map);
    L.control.zoom({ position: 'bottomright' }).addTo(map);
    if (tiles)
      L.tileLayer(tiles.url, { maxZoom: 19, attribution: plain(tiles.attribution ?? '').innerHTML }).addTo(map);
    else addGraticule(map);
    map.setView([30, 0], 1).addLayer(this.drawn);
    const takeOver = (): void => {
      this.fitting = false;
    };
    for (const type of ['pointerdown', 'wheel', 'keydown']) element.addEventListener(type, takeOver, { capture: true });
    this.resizing = new ResizeObserver(() => map.invalidateSize());
    this.resizing.observe(element);
  }

  draw(): void {
    this.drawn.clearLayers();
    this.drawCells();
    this.drawVehicles();
    this.drawAlerts();
    const track = this.followed === undefined ? undefined : this.scene.vehicles.get(this.followed);
    if (track)
      this.label
        .setLatLng([track.lat, track.lon])
        .setContent(plain(describe(track)))
        .addTo(this.map);
    else this.label.remove();
    if (this.fitting) this.fit();
  }

  showAll(): void {
    this.fitting = true;
    this.follow(undefined);
  }

  /** Labels a vehicle and goes to it. Gives false if it is not on the map. */
  follow(id: string | undefined): boolean {
    const track = id === undefined ? undefined : this.scene.vehicles.get(id);
    this.followed = id;
    if (track) {
      this.fitting = false;
      this.map.setView([track.lat, track.lon], Math.max(this.map.getZoom(), 15), { animate: false });
    }
    this.draw();
    return !!track;
  }

  close(): void {
    this.resizing.disconnect();
    this.map.remove();
  }

  private add(layer: L.Path, text: string): void {
    layer.bindTooltip(() => plain(text), { direction: 'top' }).addTo(this.drawn);
  }

  private drawCells(): void {
    for (const { cell, level, direction } of this.scene.worstCells()) {
      if (!isValidCell(cell)) continue;
      const style = { color: colour(level), weight: 1, opacity: 0.55, fillOpacity: level === 'slow' ? 0.16 : 0.3 };
      this.add(L.polygon(cellToBoundary(cell), style), `${level}${direction && `, heading ${direction}`} · ${cell}`);
    }
  }

  private drawVehicles(): void {
    const tracks = [...this.scene.vehicles.values()];
    const color = colour('accent');
    const trails = tracks.map(({ trail }) => trail);
    L.polyline(trails, { color, weight: 1.5, opacity: 0.25, interactive: false }).addTo(this.drawn);
    const radius = Math.max(1.6, Math.min(4.5, 30 / Math.sqrt(tracks.length)));
    for (const track of tracks) {
      const fillOpacity = Date.now() - track.seenAt < FRESH_MS ? 0.9 : 0.3;
      this.add(L.circleMarker([track.lat, track.lon], { color, radius, stroke: false, fillOpacity }), describe(track));
    }
  }

  private drawAlerts(): void {
    const style = { color: colour('text'), fillColor: colour('card'), radius: 4, weight: 1.75, fillOpacity: 0.9 };
    for (const { lat, lon, what, vehicle, time } of this.scene.alerts.values()) {
      if (lat === undefined || lon === undefined) continue;
      this.add(L.circleMarker([lat, lon], style), [moment(time), what, vehicle].filter(Boolean).join(' · '));
    }
  }

  private fit(): void {
    const bounds = L.latLngBounds([]);
    for (const layer of this.drawn.getLayers()) {
      bounds.extend(layer instanceof L.CircleMarker ? layer.getLatLng() : (layer as L.Polyline).getBounds());
    }
    if (!bounds.isValid()) return;
    const fits = this.map.getBounds().contains(bounds);
    if (fits && Math.min(16, this.map.getBoundsZoom(bounds)) - this.map.getZoom() < 0.75) return;
    this.map.fitBounds(bounds, { padding: [10, 10], maxZoom: 16, animate: false });
  }
}
