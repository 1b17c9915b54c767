// The figures of docs/traffic-services.md. SUMO_SEEDS=1,2,3 picks the runs, and SUMO_PERIOD the seconds between fixes.
import { distance } from 'contraflow';
import { describe, expect, test } from 'vitest';
import type { TrafficAlert, TrafficState } from '../../src/services/traffic/records.js';
import type { SpeedForecast } from '../../src/services/traffic-prediction.js';
import { rms } from '../support/noise.js';
import { type Edge, type Scenario, type Simulation, simulate } from '../support/sumo.js';
import { replay, trafficWorkflow } from '../support/traffic-workflow.js';

const seeds = (process.env.SUMO_SEEDS ?? '14').split(',').map(Number);
const period = Number(process.env.SUMO_PERIOD ?? 2);

function report(seed: number, figures: object) {
  const rounded = (_: string, value: unknown) => (typeof value === 'number' ? Number(value.toFixed(2)) : value);
  console.log(JSON.stringify({ seed, ...figures }, rounded));
}

async function run(scenario: Scenario, changes: Record<string, object> = {}) {
  const simulation = await simulate({ ...scenario, period });
  const driver = await trafficWorkflow(changes);
  await driver.send('traffic-lights', simulation.signals);
  await replay(driver, simulation.fixes);
  expect(driver.deadLetters).toEqual([]);
  return { ...simulation, driver };
}

/** By how many per cent the speed of the cells whose centres lie along an edge differs from SUMO's for that edge. */
function speedError({ from, to, direction, speed }: Edge, states: TrafficState[]) {
  const [along, across] = from.lat === to.lat ? (['lon', 'lat'] as const) : (['lat', 'lon'] as const);
  const own = states.filter(
    (state) =>
      state.direction === direction &&
      (state[along] - from[along]) * (state[along] - to[along]) < 0 &&
      Math.abs(state[across] - from[across]) < 0.005,
  );
  const total = (field: 'metres' | 'seconds') => own.reduce((sum, state) => sum + state[field], 0);
  return 100 * (total('metres') / total('seconds') / speed - 1);
}

/** All the edges of one direction as one, stretched to take in the cells at its ends. */
function street(edges: Edge[], direction: string): Edge {
  const own = edges.filter((edge) => edge.direction === direction);
  const seconds = own.reduce((sum, edge) => sum + edge.seconds, 0);
  const speed = own.reduce((sum, edge) => sum + edge.speed * edge.seconds, 0) / seconds;
  const along = own[0].from.lat === own[0].to.lat ? 'lon' : 'lat';
  return { ...own[0], speed, seconds, from: { ...own[0].from, [along]: 0 }, to: { ...own[0].to, [along]: 90 } };
}

function forecastErrors(forecasts: SpeedForecast[]) {
  const id = ({ cell, direction }: SpeedForecast, time: number) => `${cell} ${direction} ${time}`;
  const seen = new Map(forecasts.map((forecast) => [id(forecast, forecast.time), forecast.currentSpeed]));
  const pairs = forecasts.flatMap((forecast) => {
    const actual = seen.get(id(forecast, forecast.forecastTime));
    return actual === undefined ? [] : [[forecast.speed - actual, forecast.currentSpeed - actual]];
  });
  return { forecast: rms(pairs.map(([error]) => error)), lastValue: rms(pairs.map(([, error]) => error)) };
}

const prediction = { 'traffic-prediction': { from: ['traffic-controller', 'traffic-modelling'] } };

describe.each(seeds)('SUMO with seed %d', (seed) => {
  test('the speed of every edge is within 10% of its own figure', async () => {
    // Cells some 20 m across end where the edges do. A default cell spans a junction and mixes two edges.
    const resolution = { params: { resolution: 12 } };
    const { driver, edges } = await run(
      { seed },
      { 'vehicle-detection': resolution, 'traffic-controller': resolution },
    );
    const errors = edges.map((edge) => speedError(edge, driver.output('traffic-analysis')));
    report(seed, { errors });
    expect(errors).toHaveLength(12);
    expect(Math.max(...errors.map(Math.abs))).toBeLessThan(10);
  });

  test('ordinary traffic has the right speed by street, raises no alert, and is forecast better than by the last value', async () => {
    const { driver, edges } = await run({ seed }, prediction);
    const errors = forecastErrors(driver.output('traffic-prediction'));
    const states = driver.output<TrafficState>('traffic-analysis');
    const streetErrors = ['N', 'E', 'S', 'W'].map((direction) => speedError(street(edges, direction), states));
    const worstEdge = Math.max(...edges.map((edge) => Math.abs(speedError(edge, states))));
    report(seed, { alerts: driver.output('incidents').length, streetErrors, worstEdge, ...errors });
    expect(Math.max(...streetErrors.map(Math.abs))).toBeLessThan(10);
    expect(driver.output('incidents')).toEqual([]);
    expect(errors.forecast).toBeLessThan(errors.lastValue);
  });

  test('a car that stops in its lane raises an alert there within two minutes', async () => {
    const { driver, ...simulation } = await run({ seed, breakdown: true }, prediction);
    const stop = simulation.stop as NonNullable<Simulation['stop']>;
    const alerts = driver.output<TrafficAlert>('incidents');
    const found = alerts.find(({ vehicle }) => vehicle === 'broken') as TrafficAlert;
    const seconds = (found.time - stop.from) / 1000;
    const starts = alerts.filter(({ phase }) => phase === 'start');
    report(seed, {
      seconds,
      alerts: starts.length,
      ended: alerts.length - starts.length,
      ...forecastErrors(driver.output('traffic-prediction')),
    });
    expect(seconds).toBeLessThanOrEqual(120);
    expect(distance(found, stop)).toBeLessThan(10);
    expect(alerts.filter(({ time }) => time < stop.from)).toEqual([]);
    expect(alerts).toContainEqual(expect.objectContaining({ vehicle: 'broken', phase: 'end' }));
  });
});
