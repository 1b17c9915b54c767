/** Only the updates are stored, so that a change to the zones in `params` still takes effect under them. */
import { type Point, type Zone, type ZoneIndex, zoneIndex } from 'contraflow';

interface Feature {
  type: 'Feature';
  id?: unknown;
  properties?: Record<string, unknown> | null;
  geometry?: unknown;
}

export interface ZoneUpdates {
  /** The last whole set received. It stands in for the zones in `params`. */
  all?: unknown;
  /** Single zones received since. */
  changed: { type: 'FeatureCollection'; features: Feature[] };
  /** The ids of those changed or removed. */
  overridden: Set<string>;
}

export const noUpdates = (): ZoneUpdates => ({
  changed: { type: 'FeatureCollection', features: [] },
  overridden: new Set(),
});

/** It throws for an update that is not valid, which then becomes a dead letter and changes nothing. */
export function applyUpdate(updates: ZoneUpdates, message: unknown): ZoneUpdates {
  const type = (message as { type?: unknown } | null)?.type;
  if (type === 'FeatureCollection') {
    zoneIndex(message);
    return { ...noUpdates(), all: message };
  }
  if (type !== 'Feature') throw new TypeError('a zone update must be a GeoJSON Feature or FeatureCollection');
  const feature = message as Feature;
  const name = feature.id ?? feature.properties?.id ?? feature.properties?.name;
  if (name == null || name === '') throw new TypeError('a Feature that updates a zone needs an "id"');
  const id = String(name);
  const features = updates.changed.features.filter((other) => other.id !== id);
  if (feature.geometry !== null) {
    zoneIndex(feature);
    features.push({ ...feature, id });
  }
  return { ...updates, changed: { ...updates.changed, features }, overridden: new Set(updates.overridden).add(id) };
}

export interface ZonesInForce extends Pick<ZoneIndex, 'crossings'> {
  idsAt(point: Point): string[];
  swappedAt(point: Point): string | undefined;
}

export function zonesInForce(given: ZoneIndex | undefined, { all, changed, overridden }: ZoneUpdates): ZonesInForce {
  const base = all ? zoneIndex(all) : given;
  const added = overridden.size > 0 ? zoneIndex(changed) : undefined;
  const ids = (find: (index: ZoneIndex) => Zone[]): string[] =>
    [...(base ? find(base).filter(({ id }) => !overridden.has(id)) : []), ...(added ? find(added) : [])].map(
      ({ id }) => id,
    );
  return {
    idsAt: (point) => ids((index) => index.at(point)),
    swappedAt: (point) => ids((index) => index.swappedAt(point))[0],
    crossings: (from, to) => [base, added].flatMap((index) => index?.crossings(from, to) ?? []).sort((a, b) => a - b),
  };
}
