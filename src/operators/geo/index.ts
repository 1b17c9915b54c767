export { h3AreaM2, h3Cell, h3Centre, h3EdgeM, h3Parent } from './h3.js';
export { bearing, distance, type Point } from './sphere.js';
export { type Zone, type ZoneIndex, zoneIndex } from './zone-index.js';
