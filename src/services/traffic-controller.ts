// Proposes a cycle and green times for each junction, by Webster's method, from the flows in the junction's cell.
import { defineService, h3Cell, keyedProcess, type ProcessContext, param, paramSchema } from 'contraflow';
import { clamp, decay, numberIn, rounded } from './traffic/numbers.js';
import type { Direction, Measures, SignalPlan, SignalStatus } from './traffic/records.js';
import { DEFAULT_RESOLUTION, DIRECTIONS, resolutionOf } from './traffic/records.js';

const schema = paramSchema({
  resolution: param.number({ default: DEFAULT_RESOLUTION, min: 5, max: 13, integer: true }),
  saturationFlow: param.number({ default: 1800, min: 1 }),
  lostTime: param.duration('4s'),
  minGreen: param.duration('7s'),
  minCycle: param.duration('30s'),
  maxCycle: param.duration('120s'),
  halfLife: param.duration('5m'),
});
type Settings = ReturnType<typeof schema>;
type Input = Measures | SignalStatus;

/** Passenger car units an hour. */
type Flows = Record<Direction, number>;

interface Cell {
  junctions: Junction[];
  /** The directions heard so far of the latest window. */
  gathered: Measures[];
  demand?: { time: number; flows: Flows };
}

const isTraffic = (input: Input): input is Measures => 'flow' in input && 'direction' in input;

function smoothedFlows({ gathered, demand }: Cell, halfLife: number): Flows {
  const [{ start, time }] = gathered;
  const flows = DIRECTIONS.map((direction) => {
    const state = gathered.find((other) => other.direction === direction);
    const flow = state ? state.flow * state.pcu : 0;
    if (!demand) return [direction, flow];
    // Windows that were never reported were empty, so they count as no flow.
    const past = demand.flows[direction] * decay(time - demand.time, halfLife);
    return [direction, past + flow * (1 - decay(time - start, halfLife))];
  });
  return Object.fromEntries(flows);
}

function plan(
  { phases: given, ...junction }: Junction,
  flows: Flows,
  { cell, time, weather }: Measures,
  params: Settings,
): SignalPlan {
  const phases = given.map(({ name, directions, lanes }) => ({
    name,
    directions,
    flow: Math.max(0, ...directions.map((direction) => flows[direction])),
    saturationFlow: params.saturationFlow * lanes * (weather?.speedFactor ?? 1),
  }));
  const ratios = phases.map(({ flow, saturationFlow }) => flow / saturationFlow);
  const { greens, ...timing } = webster(ratios, params);
  return {
    type: 'signal-plan',
    ...junction,
    time,
    cell,
    ...timing,
    flowRatio: rounded(timing.flowRatio, 3),
    phases: phases.map((phase, index) => ({
      ...phase,
      flow: rounded(phase.flow),
      saturationFlow: rounded(phase.saturationFlow),
      flowRatio: rounded(ratios[index], 3),
      green: rounded(greens[index], 1),
    })),
  };
}

function closeWindow(context: ProcessContext<Cell, SignalPlan>, params: Settings): void {
  const { state: cell } = context;
  if (!cell?.gathered.length) return;
  const [latest] = cell.gathered;
  const flows = smoothedFlows(cell, params.halfLife);
  context.state = { ...cell, gathered: [], demand: { time: latest.time, flows } };
  context.clearTimer();
  for (const junction of cell.junctions) context.emit(plan(junction, flows, latest, params), latest.time - 1);
}

export default defineService<Input, SignalPlan, Settings>({
  version: '1',
  params(given) {
    const settings = schema(given);
    if (settings.minCycle > settings.maxCycle) throw new Error('minCycle is longer than maxCycle');
    return settings;
  },
  key(input, { params: { resolution } }) {
    if (!isTraffic(input)) return h3Cell(readJunction(input), resolution);
    if (resolutionOf(input.cell) === resolution) return input.cell;
    throw new Error(`the cells have resolution ${resolutionOf(input.cell)}; give this service the same 'resolution'`);
  },
  pipeline: (inputs$, { params }) =>
    inputs$.pipe(
      keyedProcess<Input, Cell, SignalPlan>('cell', {
        ttl: '7d',
        onRecord(input, context) {
          if (!isTraffic(input)) {
            const junction = readJunction(input);
            const cell = context.state ?? { junctions: [], gathered: [] };
            const others = cell.junctions.filter((other) => other.junction !== junction.junction);
            context.state = { ...cell, junctions: [...others, junction] };
            return;
          }
          if (context.state?.gathered[0]?.time !== input.time) closeWindow(context, params);
          const cell = context.state;
          if (!cell) return context.skip('no-junction');
          context.state = { ...cell, gathered: [...cell.gathered, input] };
          // By then the window's other directions have come.
          context.setTimer(context.time);
        },
        onTimer: (context) => closeWindow(context, params),
      }),
    ),
});

interface Junction {
  junction: string;
  lat: number;
  lon: number;
  phases: { name: string; directions: Direction[]; lanes: number }[];
}

function readJunction(status: SignalStatus): Junction {
  const { junction, phases } = status;
  if (junction === undefined) throw new Error("the record is neither a cell's traffic nor a signal with a 'junction'");
  const lat = numberIn(status.lat);
  const lon = numberIn(status.lon);
  if (lat === undefined || lon === undefined) throw new Error(`junction ${junction} needs 'lat' and 'lon'`);
  if (!Array.isArray(phases) || phases.length === 0) throw new Error(`junction ${junction} needs a list of 'phases'`);
  return {
    junction: String(junction),
    lat,
    lon,
    phases: phases.map((phase, index) => {
      const place = `phase ${index + 1} of junction ${junction}`;
      const directions = phase?.directions;
      if (!Array.isArray(directions) || directions.some((direction) => !DIRECTIONS.includes(direction))) {
        throw new Error(`${place} needs 'directions', a list from ${DIRECTIONS.join(', ')}`);
      }
      const lanes = numberIn(phase.lanes) ?? 1;
      if (lanes <= 0) throw new Error(`${place} has ${lanes} lanes`);
      return { name: phase.name ?? directions.join(''), directions, lanes };
    }),
  };
}

type Timing = Pick<SignalPlan, 'cycle' | 'lostTime' | 'flowRatio' | 'oversaturated'> & { greens: number[] };

const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);

/**
 * F. V. Webster, "Traffic Signal Settings", Road Research Technical Paper 39, 1958. All durations are in seconds.
 * `ratios` holds each phase's critical flow over its saturation flow.
 */
function webster(ratios: number[], params: Settings): Timing {
  const inSeconds = [params.lostTime, params.minGreen, params.minCycle, params.maxCycle].map((ms) => ms / 1000);
  const [lostEach, minGreen, minCycle, maxCycle] = inSeconds;
  const lostTime = lostEach * ratios.length;
  const flowRatio = sum(ratios);
  const optimum = flowRatio < 1 ? (1.5 * lostTime + 5) / (1 - flowRatio) : Infinity;
  const cycle = Math.max(clamp(Math.round(optimum), minCycle, maxCycle), lostTime + minGreen * ratios.length);
  const oversaturated = flowRatio > 1 - lostTime / cycle;
  return { cycle, lostTime, flowRatio, oversaturated, greens: splitGreen(cycle - lostTime, ratios, minGreen) };
}

/** In proportion to the ratios. A phase that would get less than `least` gets that, and the others share the rest. */
function splitGreen(total: number, ratios: number[], least: number): number[] {
  if (sum(ratios) === 0) return ratios.map(() => total / ratios.length);
  let left = total;
  let weight = sum(ratios);
  for (const ratio of ratios.toSorted((a, b) => a - b).slice(0, -1)) {
    if ((ratio / weight) * left >= least) break;
    left -= least;
    weight -= ratio;
  }
  return ratios.map((ratio) => Math.max(least, (ratio / weight) * left));
}
