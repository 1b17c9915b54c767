import { defineService, keyedProcess, type ProcessContext, param, paramSchema } from 'contraflow';
import { websterDelay } from './inserted/signal-delay.js';
import { type Forecaster, forecast, learn } from './inserted/speed-forecast.js';
import type { Direction, ModelledTraffic, SignalPlan } from './traffic/records.js';

export interface SpeedForecast extends Pick<ModelledTraffic, 'cell' | 'direction' | 'lat' | 'lon' | 'time'> {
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
  const place = { cell: traffic.cell, direction, lat, lon };
  const forecastTime = time + steps * (time - start);
  context.emit({
    type: 'speed-forecast',
    ...place,
    time,
    forecastTime,
    currentSpeed: speed,
    ...forecast(model, steps),
  });
}

/** Forecasts the speed of each cell and direction a few windows ahead. */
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
