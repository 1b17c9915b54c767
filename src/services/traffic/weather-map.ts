/** The road weather of every station, with enough of its past that a replay finds the weather of its own time. */
import { distance } from 'contraflow';
import type { Measures, RoadWeather } from './records.js';

interface Spell {
  first: RoadWeather;
  lastHeard: number;
}

export type WeatherMap = ReadonlyMap<string, readonly Spell[]>;

const SPELLS_KEPT = 200;
const VALID_FOR_MS = 2 * 3_600_000;
const FORGET_STATION_MS = 7 * 24 * 3_600_000;

export function withReport(map: WeatherMap, report: RoadWeather): WeatherMap {
  const spells = map.get(report.station) ?? [];
  const last = spells.at(-1);
  const continues =
    last?.first.surface === report.surface &&
    last.first.speedFactor === report.speedFactor &&
    last.first.visibility === report.visibility &&
    report.time - last.lastHeard <= VALID_FOR_MS;
  const spell = { first: continues ? last.first : report, lastHeard: report.time };
  const earlier = continues ? spells.slice(0, -1) : spells.slice(1 - SPELLS_KEPT);
  const current = [...map].filter(([, past]) => report.time - past[past.length - 1].lastHeard < FORGET_STATION_MS);
  return new Map(current).set(report.station, [...earlier, spell]);
}

/** From the nearest station that was reporting then. A station without a position is the last resort. */
export function weatherAt(map: WeatherMap, place: { lat: number; lon: number }, time: number): Measures['weather'] {
  let nearest: RoadWeather | undefined;
  let least = Infinity;
  for (const spells of map.values()) {
    const spell = spells.findLast(({ first }) => first.time < time);
    if (!spell || time - spell.lastHeard > VALID_FOR_MS) continue;
    const { lat, lon } = spell.first;
    const metres = lat === undefined || lon === undefined ? Number.MAX_VALUE : distance({ lat, lon }, place);
    if (metres < least) [nearest, least] = [spell.first, metres];
  }
  if (!nearest) return undefined;
  const { surface, friction, speedFactor, visibility } = nearest;
  return { surface, friction, speedFactor, visibility };
}
