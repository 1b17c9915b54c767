import L from 'leaflet';
import { plain } from './text.js';

const STEPS = [30, 10, 5, 2, 1, 0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001, 0.0005, 0.0002];

/** Round values between two bounds, each with its label. */
function lines(from: number, to: number, fewest: number, sides: string): [number, string][] {
  const step = STEPS.find((candidate) => (to - from) / candidate >= fewest) ?? 0.0001;
  const decimals = Math.max(0, Math.ceil(-Math.log10(step) - 1e-9));
  const found: [number, string][] = [];
  for (let index = Math.ceil(from / step); index * step <= to; index++) {
    const degrees = L.Util.wrapNum(index * step, [-180, 180], true);
    found.push([index * step, `${Math.abs(degrees).toFixed(decimals)}°${sides[degrees < 0 ? 1 : 0]}`]);
  }
  return found;
}

/** Lines of latitude and longitude, which give bearings where there are no tiles. */
export function addGraticule(map: L.Map): void {
  map.createPane('graticule').style.zIndex = '300';
  const style = { renderer: L.svg({ pane: 'graticule' }), className: 'graticule', interactive: false, weight: 1 };
  const group = L.layerGroup().addTo(map);
  const add = (start: L.LatLngTuple, end: L.LatLngTuple, text: string): void => {
    L.polyline([start, end], style).addTo(group);
    const icon = L.divIcon({ html: plain(text), className: 'degrees', iconAnchor: [-3, -1] });
    L.marker(start, { icon, interactive: false, keyboard: false }).addTo(group);
  };
  map.on('moveend', () => {
    group.clearLayers();
    const view = map.getBounds();
    const [south, north, west, east] = [view.getSouth(), view.getNorth(), view.getWest(), view.getEast()];
    for (const [lat, text] of lines(south, north, 2, 'NS')) add([lat, west], [lat, east], text);
    for (const [lon, text] of lines(west, east, 2.5, 'EW')) add([north, lon], [south, lon], text);
  });
}
