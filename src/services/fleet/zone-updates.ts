/** Only the updates are stored, so that a change to the zones in `params` still takes effect under them. */
import { type Zone, type ZoneIndex, zoneIndex } from 'contraflow';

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

export function zonesAt(
  point: { lat: number; lon: number },
  given: ZoneIndex | undefined,
  updates: ZoneUpdates,
): Zone[] {
  const base = (updates.all ? zoneIndex(updates.all) : given)?.at(point) ?? [];
  if (updates.overridden.size === 0) return base;
  return [...base.filter(({ id }) => !updates.overridden.has(id)), ...zoneIndex(updates.changed).at(point)];
}
