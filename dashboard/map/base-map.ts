import L from 'leaflet';
import { render, type VNode } from 'preact';
import type { Position } from '../../src/api/fleet/fields.js';
import type { Tiles } from '../../src/api/routes/dashboard.js';
import { addGraticule } from './graticule.js';
import { plain } from './text.js';

export const pointOf = ({ lat, lon }: Position): L.LatLngTuple => [lat, lon];

const SETTLED_MS = 1000;

/** What the fleet's map and a vehicle's share: the ground, the view, a tooltip and a pinned note. */
export class BaseMap {
  readonly map: L.Map;
  /** The view takes in everything until the user moves it. */
  fitting = true;
  private wanted?: L.LatLngBounds;
  private readonly tooltip = L.tooltip({ direction: 'top', permanent: true, offset: [0, -6], className: 'pointed' });
  private pointed?: { layer: L.Layer; at: L.LatLng; describe(): string };
  private readonly note = document.createElement('div');
  private readonly popup = L.popup({ autoPan: false, closeOnClick: false, offset: [0, -2], maxWidth: 260 });
  private onUnpin?: () => void;
  private readonly resizing: ResizeObserver;

  constructor(element: HTMLElement, tiles?: Tiles) {
    // A finger is wider than a dot.
    const renderer = L.canvas({ tolerance: L.Browser.mobile ? 8 : 3 });
    // The observer below follows the size, also where the window's stays the same.
    const map = L.map(element, {
      renderer,
      trackResize: false,
      zoomControl: false,
      zoomSnap: 0.25,
      maxZoom: 19,
      fadeAnimation: false,
    });
    this.map = map;
    map.attributionControl.setPrefix(false);
    L.control.scale({ imperial: false, position: 'bottomright' }).addTo(map);
    L.control.zoom({ position: 'bottomright' }).addTo(map);
    if (tiles)
      L.tileLayer(tiles.url, { maxZoom: 19, attribution: plain(tiles.attribution ?? '').innerHTML }).addTo(map);
    else addGraticule(map);
    map.setView([30, 0], 1).on('popupclose', () => this.onUnpin?.());
    const takeOver = (): void => {
      this.fitting = false;
    };
    for (const type of ['pointerdown', 'wheel', 'keydown']) element.addEventListener(type, takeOver, { capture: true });
    this.resizing = new ResizeObserver(() => {
      if (element.clientWidth === 0) return;
      map.invalidateSize();
      if (this.wanted) this.fit(this.wanted);
    });
    this.resizing.observe(element);
  }

  /** The text is asked for again at each `refreshTooltip`, so it follows what is pointed at. */
  describeOnHover(layer: L.Layer, describe: () => string): void {
    layer.on('mouseover', ({ latlng }) => {
      this.pointed = { layer, at: latlng, describe };
      this.refreshTooltip();
    });
    layer.on('mouseout remove', () => {
      if (this.pointed?.layer === layer) this.pointed = undefined;
      this.refreshTooltip();
    });
  }

  refreshTooltip(): void {
    if (!this.pointed) return void this.tooltip.remove();
    const { layer, at, describe } = this.pointed;
    const place = layer instanceof L.CircleMarker ? layer.getLatLng() : at;
    this.tooltip.setLatLng(place).setContent(plain(describe())).addTo(this.map);
  }

  /** `onUnpin` is called if the user closes the note. */
  pin(place: Position, content: VNode, onUnpin: () => void): void {
    this.onUnpin = onUnpin;
    render(content, this.note);
    // The view follows a vehicle that drives out of it, unless the user has looked away.
    const [view, before] = [this.map.getBounds().pad(-0.1), this.popup.isOpen() && this.popup.getLatLng()];
    if (before && view.contains(before) && !view.contains(pointOf(place))) this.map.panTo(pointOf(place));
    this.popup.setLatLng(pointOf(place));
    // Setting the content again would take the focus from a link in it.
    if (!this.popup.isOpen()) this.popup.setContent(this.note).addTo(this.map);
  }

  unpin(): void {
    this.onUnpin = undefined;
    this.popup.remove();
  }

  goTo(place: Position): void {
    this.fitting = false;
    this.map.setView(pointOf(place), Math.max(this.map.getZoom(), 15), { animate: false });
  }

  fit(bounds: L.LatLngBounds): void {
    this.wanted = bounds;
    if (!this.fitting || !bounds.isValid() || this.map.getContainer().clientWidth === 0) return;
    const padding = L.point(40, 30);
    const zoom = Math.min(16, this.map.getBoundsZoom(bounds, false, padding.multiplyBy(2)));
    if (this.map.getBounds().contains(bounds) && zoom - this.map.getZoom() < 0.5) return;
    this.map.fitBounds(bounds, { padding, maxZoom: 16, animate: false });
  }

  close(): void {
    this.unpin();
    this.resizing.disconnect();
    // Leaflet does not cancel the timers of a zoom, and they throw if the map is gone.
    setTimeout(() => this.map.remove(), SETTLED_MS);
  }
}

/** Layers that outlast a redraw, so that what the user points at stays the same thing. */
export class Layers<Item, Layer extends L.Layer> {
  private drawn = new Map<string, { item: Item; layer: Layer }>();

  constructor(
    private readonly map: L.Map,
    private readonly make: (latest: () => Item) => Layer,
  ) {}

  draw(items: Iterable<[string, Item]>, update: (layer: Layer, item: Item) => void): void {
    const before = this.drawn;
    this.drawn = new Map();
    for (const [key, item] of items) {
      const entry = before.get(key) ?? ({ item } as { item: Item; layer: Layer });
      before.delete(key);
      entry.item = item;
      entry.layer ??= this.make(() => entry.item).addTo(this.map);
      update(entry.layer, item);
      this.drawn.set(key, entry);
    }
    for (const { layer } of before.values()) layer.remove();
  }
}
