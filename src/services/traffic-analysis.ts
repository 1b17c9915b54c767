// Edie's definitions over a region of road length L and duration T, in which vehicles travel d and spend t:
// flow = d / LT, density = t / LT, speed = d / t.
import {
  defineService,
  distance,
  h3Centre,
  h3EdgeM,
  keyedProcess,
  param,
  paramSchema,
  withBroadcast,
} from 'contraflow';
import { rounded } from './traffic/numbers.js';
import type { ClassifiedVehicle, Direction, Measures, Movement, RoadWeather, TrafficState } from './traffic/records.js';
import { DIRECTIONS, resolutionOf } from './traffic/records.js';

const schema = paramSchema({
  window: param.duration('30s', { min: '1s' }),
  penetration: param.number({ default: 1, min: 0.0001, max: 1 }),
  roadLength: param.number({ default: 0, min: 0 }),
});
type Settings = ReturnType<typeof schema>;
type Observation = Movement | ClassifiedVehicle;
/** `given`: its result left while the source was quiet, and it is kept in case more of its records come. */
type OpenTally = Tally & { given?: boolean };

/** The mean length of a straight line across a hexagon (π × area / perimeter), in edges. */
const MEAN_CHORD = (Math.PI * Math.sqrt(3)) / 4;
const HEAVY: readonly ClassifiedVehicle['class'][] = ['bus', 'truck', 'tram'];

function mixOf({ classes }: Tally): Pick<TrafficState, 'pcu' | 'heavyShare'> {
  const known = classes.filter((vehicle) => vehicle.class !== 'unknown');
  if (known.length === 0) return { pcu: 1, heavyShare: 0 };
  return {
    pcu: rounded(known.reduce((sum, { pcu }) => sum + pcu, 0) / known.length),
    heavyShare: rounded(known.filter((vehicle) => HEAVY.includes(vehicle.class)).length / known.length),
  };
}

function measure(cell: string, tally: Tally, { penetration, roadLength }: Settings): TrafficState[] {
  const { start, end } = tally;
  const length = roadLength || MEAN_CHORD * h3EdgeM(resolutionOf(cell));
  const observed = length * ((end - start) / 1000) * penetration;
  const centre = h3Centre(cell);
  const { pcu, heavyShare } = mixOf(tally);
  return DIRECTIONS.flatMap((direction): TrafficState | [] => {
    const travel = tally.travel[direction];
    if (!travel) return [];
    const { metres, seconds, longestStop: stop } = travel;
    const speed = metres / seconds;
    return {
      type: 'traffic',
      cell,
      direction,
      lat: rounded(centre.lat, 6),
      lon: rounded(centre.lon, 6),
      start,
      time: end,
      vehicles: travel.vehicles.length,
      metres: rounded(metres),
      seconds: rounded(seconds, 3),
      speed: rounded(speed),
      speedDeviation: rounded(Math.sqrt(Math.max(0, travel.squares / seconds - speed ** 2))),
      flow: rounded((3600 * metres) / observed),
      density: rounded((1000 * seconds) / observed),
      stoppedShare: rounded(travel.stoppedSeconds / seconds),
      longestStop: stop && {
        vehicle: stop.vehicle,
        seconds: stop.stoppedFor,
        lat: stop.lat,
        lon: stop.lon,
        time: stop.time,
      },
      pcu,
      heavyShare,
    };
  });
}

export default defineService<Observation, TrafficState, Settings>({
  version: '1',
  params: schema,
  key({ type, cell }) {
    if (type === 'movement' || type === 'vehicle-class') return cell;
    throw new Error('this service reads what velocity-classification, vehicle-classification and road-weather emit');
  },
  broadcast: {
    weather: {
      when: (record) => (record as RoadWeather | null)?.type === 'road-weather',
      seed: () => new Map(),
      reduce: (map, report) => withReport(map as WeatherMap, report as RoadWeather),
    },
  },
  pipeline: (observations$, { params }) =>
    observations$.pipe(
      keyedProcess<Observation, readonly OpenTally[], TrafficState>('tallies', {
        onRecord(observation, context) {
          const open = context.state ?? [];
          const start = Math.floor(observation.time / params.window) * params.window;
          const end = start + params.window;
          if (end - 1 <= context.watermark) return context.divert('late', observation);
          const index = open.findLastIndex((tally) => tally.end === end);
          const kept: OpenTally = index < 0 ? emptyTally(start, end) : open[index];
          if (index < 0 || kept.given) context.setTimer(end - 1);
          const before = kept.given ? { ...kept, given: false } : kept;
          const after =
            observation.type === 'movement' ? withMovement(before, observation) : withClass(before, observation);
          context.state = index < 0 ? [...open, after] : open.with(index, after);
        },
        onTimer(context) {
          const { time, horizon, earned, state: open = [] } = context;
          const due = open.find((tally) => tally.end - 1 === time && !tally.given);
          const kept = open
            .map((tally) => (tally === due ? { ...tally, given: true } : tally))
            .filter((tally) => !tally.given || tally.end - 1 > earned);
          context.state = kept.length > 0 ? kept : undefined;
          if (kept.length > 0 && context.nextTimer === undefined) {
            context.setTimer(horizon + Math.max(params.window, horizon - kept[0].end));
          }
          for (const state of due ? measure(context.key, due, params) : []) context.emit(state);
        },
      }),
      withBroadcast('weather', (state, map: WeatherMap) => {
        const weather = weatherAt(map, state, state.time);
        return weather ? { ...state, weather } : state;
      }),
    ),
});

interface Travel {
  vehicles: readonly string[];
  metres: number;
  seconds: number;
  /** Speed squared, times seconds. */
  squares: number;
  stoppedSeconds: number;
  longestStop: Movement | undefined;
}

/** What one cell saw in one window. Only movements add distance and time; a class says only what a vehicle is. */
interface Tally {
  start: number;
  end: number;
  travel: Record<Direction, Travel | undefined>;
  /** The latest for each vehicle. */
  classes: readonly Pick<ClassifiedVehicle, 'vehicle' | 'class' | 'pcu'>[];
}

const NO_TRAVEL: Travel = {
  vehicles: [],
  metres: 0,
  seconds: 0,
  squares: 0,
  stoppedSeconds: 0,
  longestStop: undefined,
};

function emptyTally(start: number, end: number): Tally {
  return { start, end, travel: { N: undefined, E: undefined, S: undefined, W: undefined }, classes: [] };
}

function withMovement({ start, end, travel, classes }: Tally, movement: Movement): Tally {
  const { vehicle, direction, metres, seconds, band, stoppedFor } = movement;
  const before = travel[direction] ?? NO_TRAVEL;
  const all = { ...travel };
  all[direction] = {
    vehicles: before.vehicles.includes(vehicle) ? before.vehicles : [...before.vehicles, vehicle],
    metres: before.metres + metres,
    seconds: before.seconds + seconds,
    squares: before.squares + metres ** 2 / seconds,
    stoppedSeconds: before.stoppedSeconds + (band === 'stopped' ? seconds : 0),
    longestStop: stoppedFor > (before.longestStop?.stoppedFor ?? 0) ? movement : before.longestStop,
  };
  return { start, end, travel: all, classes };
}

function withClass(tally: Tally, { vehicle, class: found, pcu }: ClassifiedVehicle): Tally {
  const others = tally.classes.filter((known) => known.vehicle !== vehicle);
  return { ...tally, classes: [...others, { vehicle, class: found, pcu }] };
}

interface Spell {
  first: RoadWeather;
  lastHeard: number;
}

/** The road weather of every station, with enough of its past that a replay finds the weather of its own time. */
type WeatherMap = ReadonlyMap<string, readonly Spell[]>;

const SPELLS_KEPT = 200;
const VALID_FOR_MS = 2 * 3_600_000;
const FORGET_STATION_MS = 7 * 24 * 3_600_000;

function withReport(map: WeatherMap, report: RoadWeather): WeatherMap {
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
function weatherAt(map: WeatherMap, place: { lat: number; lon: number }, time: number): Measures['weather'] {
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
