import type { Point } from 'contraflow';

// What flows through the traffic workflow. Times are epoch milliseconds; other units are SI unless a field says otherwise.
// Services tell records apart by `type` or by shape, never by input name, so that one can be inserted on any edge.

export type Direction = 'N' | 'E' | 'S' | 'W';
export type VehicleClass = 'two-wheeler' | 'car' | 'van' | 'bus' | 'truck' | 'tram' | 'unknown';
export type SpeedBand = 'stopped' | 'slow' | 'moving' | 'fast';
export type Surface = 'dry' | 'wet' | 'snow' | 'ice';
export type CongestionLevel = 'free' | 'slow' | 'congested' | 'jammed';

/** A place and a time. */
interface Located extends Point {
  time: number;
  /** The H3 cell of the position. A service that moves the position computes it again. */
  cell: string;
}

/** A road is one direction of travel in one cell. */
export interface OnRoad extends Located {
  direction: Direction;
}

/** Source `cameras`: one vehicle seen by one camera. Known by its `camera` field. */
export interface CameraSighting {
  camera: string;
  time: number;
  lat: number;
  lon: number;
  /** The fleet's id, where the camera can tell it (by number plate). */
  vehicle?: string;
  /** The camera's own id for the object, the same in each frame. */
  track?: string | number;
  speed?: number;
  heading?: number;
  length?: number;
  kind?: string;
  /** 0 to 1. */
  confidence?: number;
}

/** Source `weather`. */
export interface WeatherReading {
  station: string;
  time: number;
  lat?: number;
  lon?: number;
  /** Of the air, in °C. */
  temperature?: number;
  roadTemperature?: number;
  /** Millimetres of water an hour. */
  precipitation?: number;
  /** Relative, in per cent. */
  humidity?: number;
  visibility?: number;
}

/** Source `traffic-lights`: how a junction is set up. Known by its `junction` field and its lack of a `type`. */
export interface SignalStatus {
  junction: string;
  time: number;
  lat: number;
  lon: number;
  /** `directions` are those of travel; `lanes` is for each of them; `green` is in seconds. */
  phases: { name: string; directions: Direction[]; lanes?: number; green?: number }[];
}

/** From vehicle-detection. It is also a VehicleFix. */
export interface Detection extends Located {
  type: 'detection';
  source: 'probe' | 'camera';
  /** `CAMERA/TRACK` for one that a camera saw and could not name. */
  vehicle: string;
  speed?: number;
  heading?: number;
  length?: number;
  kind?: string;
  camera?: string;
  /** A camera saw it and could not name it. */
  anonymous?: true;
}

/** From vehicle-classification, when a vehicle enters a cell or its class becomes known. */
export interface ClassifiedVehicle {
  type: 'vehicle-class';
  vehicle: string;
  time: number;
  cell: string;
  class: VehicleClass;
  /** Passenger car units. */
  pcu: number;
}

/** From velocity-classification: the part in one cell of a vehicle's path from its last detection up to `time`. */
export interface Movement extends OnRoad {
  type: 'movement';
  vehicle: string;
  metres: number;
  seconds: number;
  band: SpeedBand;
  /** Seconds for which the vehicle has stood still; 0 when it moves. */
  stoppedFor: number;
}

/** From road-weather. */
export interface RoadWeather {
  type: 'road-weather';
  station: string;
  time: number;
  lat?: number;
  lon?: number;
  surface: Surface;
  /** A typical tyre-road friction coefficient of that surface. */
  friction: number;
  /** The share of their dry-weather speed that drivers keep. */
  speedFactor: number;
  visibility?: number;
}

/** What is measured for one cell, direction and window. Its position is the centre of the cell. */
export interface Measures extends OnRoad {
  /** The window is [start, time). */
  start: number;
  /** Distinct probes seen. */
  vehicles: number;
  /** Distance travelled and time spent by the probes. */
  metres: number;
  seconds: number;
  /** Space-mean, m/s. */
  speed: number;
  /** Standard deviation of speed, weighted by time, m/s. */
  speedDeviation: number;
  /** Vehicles an hour. */
  flow: number;
  /** Vehicles a kilometre. */
  density: number;
  /** The share of the time that was spent standing. */
  stoppedShare: number;
  /** The longest standstill seen in the window, counted from its beginning, and when it was last seen. */
  longestStop?: { vehicle: string; seconds: number; lat: number; lon: number; time: number };
  /** Mean passenger car units of a vehicle, and the share of buses, trucks and trams, over the whole cell. */
  pcu: number;
  heavyShare: number;
  weather?: Pick<RoadWeather, 'surface' | 'friction' | 'speedFactor' | 'visibility'>;
}

/** From traffic-analysis. */
export interface TrafficState extends Measures {
  type: 'traffic';
}

/** From congestion, for every TrafficState. */
export interface Congestion extends Measures {
  type: 'congestion';
  level: CongestionLevel;
  /** The speed of an empty road in this weather, and the smoothed speed as a share of it. */
  freeSpeed: number;
  ratio: number;
}

export interface Expectation {
  mean: number;
  deviation: number;
}

/** From traffic-modelling, for every TrafficState: the measures beside what was expected before they were seen. */
export interface ModelledTraffic extends Measures {
  type: 'traffic-model';
  /** Absent for the first window of a cell and direction. */
  baseline?: {
    /** `week`: this time of week in earlier weeks. `recent`: the latest windows, until there is such a history. */
    basis: 'week' | 'recent';
    /** The number of windows behind it. */
    samples: number;
    speed: Expectation;
    flow: Expectation;
    density: Expectation;
    /** Of `longestStop.seconds`, in the windows that had a stop. */
    stop: Expectation;
  };
}

/** From traffic-controller. Durations are in seconds. */
export interface SignalPlan extends Located {
  type: 'signal-plan';
  junction: string;
  cycle: number;
  lostTime: number;
  /** Webster's Y: the sum of the phases' flow ratios. */
  flowRatio: number;
  /** Demand is more than the longest cycle can serve. */
  oversaturated: boolean;
  /** `flow` and `saturationFlow` are the critical direction's, in passenger car units an hour; `green` is effective. */
  phases: {
    name: string;
    directions: Direction[];
    flow: number;
    saturationFlow: number;
    flowRatio: number;
    green: number;
  }[];
}

/** From event-alerts. */
export interface TrafficAlert extends OnRoad {
  type: 'traffic-alert';
  event: 'stopped-vehicle' | 'slowdown';
  phase: 'start' | 'end';
  /** When the event is thought to have begun. */
  since: number;
  vehicle?: string;
  speed: number;
  expectedSpeed?: number;
}

/** From accident-risk. */
export interface AccidentRisk extends OnRoad {
  type: 'accident-risk';
  /** 0 to 100. It ranks places and times, and is not a probability. */
  index: number;
  level: 'low' | 'raised' | 'high';
  /** Each 0 to 1. */
  factors: { variation: number; slowdown: number; density: number; weather: number; heavy: number };
}

// The road is divided by H3 cell and compass direction, and the services' keys follow from that.

export const DIRECTIONS: readonly Direction[] = ['N', 'E', 'S', 'W'];

/** Hexagons about 350 m across. */
export const DEFAULT_RESOLUTION = 9;

export function directionOf(heading: number): Direction {
  return DIRECTIONS[Math.round(heading / 90) & 3];
}

/** The second hexadecimal digit of an H3 index is its resolution. */
export function resolutionOf(cell: string): number {
  return Number.parseInt(cell[1], 16);
}

/** The key of the services that follow one direction of one cell. */
export function roadKey({ cell, direction }: Measures): string {
  if (typeof cell !== 'string' || direction === undefined) {
    throw new Error('the record has no cell and direction; this service reads what traffic-analysis emits');
  }
  return `${cell}/${direction}`;
}

/** The key of the services that follow one vehicle. */
export function requireDetection({ vehicle, cell }: Detection): string {
  if (vehicle === undefined || typeof cell !== 'string') {
    throw new Error('the record has no vehicle and cell; this service reads what vehicle-detection emits');
  }
  return vehicle;
}
