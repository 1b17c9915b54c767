// Forecasts the speed of each cell and direction a few windows ahead.
import { defineService, keyedProcess, type ProcessContext, param, paramSchema } from 'contraflow';
import { clamp } from './traffic/numbers.js';
import type { Direction, ModelledTraffic, OnRoad, SignalPlan } from './traffic/records.js';
import { websterDelay } from './traffic/signal-delay.js';

export interface SpeedForecast extends OnRoad {
  type: 'speed-forecast';
  /** The end of the window that is forecast. */
  forecastTime: number;
  /** Metres a second. */
  speed: number;
  currentSpeed: number;
  /** The share of a departure from the usual speed that lasts into the next window. */
  persistence: number;
}

interface Road {
  time: number;
  model: Forecaster;
  /** The signal delay that was planned when the last window arrived. */
  delay: number | undefined;
}

interface Cell {
  roads: Partial<Record<Direction, Road>>;
  /** Seconds a vehicle, by the newest plan. */
  delays: Partial<Record<Direction, number>>;
}

type Input = ModelledTraffic | SignalPlan;
type Context = ProcessContext<Cell, SpeedForecast>;
type Settings = ReturnType<typeof params>;

const params = paramSchema({
  steps: param.number({ default: 1, min: 1, max: 60, integer: true }),
  memory: param.number({ default: 30, min: 2, integer: true }),
  ttl: param.duration('1h', { min: '1s' }),
});

function delaysOf({ phases, cycle }: SignalPlan): Cell['delays'] {
  const delays: Cell['delays'] = {};
  for (const phase of phases) {
    // The formula has no bound near saturation, but one window cannot show more than about a cycle of it.
    const delay = Math.min(cycle, websterDelay(phase, phase.green, cycle));
    for (const direction of phase.directions) delays[direction] = Math.min(delay, delays[direction] ?? delay);
  }
  return delays;
}

/** The change of speed if each vehicle took `extra` seconds longer over the same distance. */
function pushOf({ metres, seconds, vehicles, speed }: ModelledTraffic, extra: number): number {
  return extra !== 0 && seconds > 0 ? metres / Math.max(seconds / 2, seconds + vehicles * extra) - speed : 0;
}

function predict(traffic: ModelledTraffic, cell: Cell, context: Context, { steps, memory }: Settings): void {
  const { direction, lat, lon, start, time, speed, baseline } = traffic;
  const before = cell.roads[direction];
  if (before && time <= before.time) {
    context.skip('out-of-order');
    return;
  }
  const delay = cell.delays[direction];
  const push = pushOf(traffic, delay === undefined ? 0 : delay - (before?.delay ?? delay));
  const usual = baseline?.basis === 'week' ? baseline.speed.mean : undefined;
  const model = learn(before?.model, { speed, usual, push, consecutive: before?.time === start }, memory);
  context.state = { ...cell, roads: { ...cell.roads, [direction]: { time, model, delay } } };
  const place = { cell: traffic.cell, direction, lat, lon, time };
  const forecastTime = time + steps * (time - start);
  context.emit({ type: 'speed-forecast', ...place, forecastTime, currentSpeed: speed, ...forecast(model, steps) });
}

export default defineService<Input, SpeedForecast, Settings>({
  params,
  key: (record) => record.cell,
  pipeline: (records$, { params: settings }) =>
    records$.pipe(
      keyedProcess<Input, Cell, SpeedForecast>('forecast', {
        ttl: settings.ttl,
        onRecord(record, context) {
          const cell = context.state ?? { roads: {}, delays: {} };
          if (record.type === 'signal-plan') context.state = { ...cell, delays: delaysOf(record) };
          else if (record.type === 'traffic-model') predict(record, cell, context, settings);
          else context.skip('other-type');
        },
      }),
    ),
});

/**
 * The next speed is `level + persistence * (speed - level) + signal * push`: it returns towards the usual level, and
 * shifts by what a change of signal plan implies. Both weights are fitted by least squares as the windows arrive.
 */
interface Forecaster {
  samples: number;
  /** The running mean of the speed. */
  mean: number;
  /** The terms of the last forecast, which the next speed is regressed on. */
  last: Terms;
  /** Fading sums of products of the gap (g), the push (p) and the outcome (y). */
  sums: { gg: number; gp: number; pp: number; gy: number; py: number };
}

interface Terms {
  level: number;
  gap: number;
  push: number;
}

interface Observation {
  speed: number;
  /** The usual speed at this time of week, where it is known. */
  usual: number | undefined;
  push: number;
  /** It is the window right after the last one. */
  consecutive: boolean;
}

// Both weights start here, and are held to it as firmly as one window that is 1 m/s off would hold them.
const PRIOR = 0.5;
const NO_SUMS = { gg: 0, gp: 0, pp: 0, gy: 0, py: 0 };

/** `memory` is in windows. */
function learn(before: Forecaster | undefined, seen: Observation, memory: number): Forecaster {
  const samples = Math.min((before?.samples ?? 0) + 1, memory);
  const mean = before ? before.mean + (seen.speed - before.mean) / samples : seen.speed;
  const level = seen.usual ?? mean;
  const last = { level, gap: seen.speed - level, push: seen.push };
  if (!before || !seen.consecutive) return { samples, mean, last, sums: before?.sums ?? NO_SUMS };
  const { gap, push } = before.last;
  const { gg, gp, pp, gy, py } = before.sums;
  const [kept, outcome] = [1 - 1 / memory, seen.speed - before.last.level];
  const sums = {
    gg: kept * gg + gap * gap,
    gp: kept * gp + gap * push,
    pp: kept * pp + push * push,
    gy: kept * gy + gap * outcome,
    py: kept * py + push * outcome,
  };
  return { samples, mean, last, sums };
}

function forecast({ last, sums }: Forecaster, steps: number): { speed: number; persistence: number } {
  const [gg, pp, gy, py] = [sums.gg + 1, sums.pp + 1, sums.gy + PRIOR, sums.py + PRIOR];
  const determinant = gg * pp - sums.gp ** 2;
  const persistence = clamp((gy * pp - py * sums.gp) / determinant, 0, 1);
  const signal = clamp((py * gg - gy * sums.gp) / determinant, 0, 1);
  return { speed: Math.max(0, last.level + persistence ** steps * last.gap + signal * last.push), persistence };
}
