// A weighted sum of conditions that go with crashes. It is fitted to no crash data: it ranks, and is not a probability.
import { defineService, param, paramSchema } from 'contraflow';
import { map } from 'rxjs';
import { clamp, rounded } from './traffic/numbers.js';
import type { AccidentRisk, ModelledTraffic } from './traffic/records.js';
import { roadKey } from './traffic/records.js';

type Factors = AccidentRisk['factors'];

const WEIGHTS: Factors = { variation: 30, slowdown: 25, density: 15, weather: 20, heavy: 10 };
const FULL_VARIATION = 8;
const FRICTION = { dry: 0.8, ice: 0.15 };
const CLEAR_VISIBILITY_M = 500;

const share = (value: number): number => rounded(clamp(value, 0, 1));

function factorsOf(
  { speed, speedDeviation, density, heavyShare, baseline, weather }: ModelledTraffic,
  jamDensity: number,
): Factors {
  const slippery = (FRICTION.dry - (weather?.friction ?? FRICTION.dry)) / (FRICTION.dry - FRICTION.ice);
  const blind = 1 - (weather?.visibility ?? Infinity) / CLEAR_VISIBILITY_M;
  return {
    variation: share(speedDeviation / FULL_VARIATION),
    slowdown: baseline?.speed.mean ? share(1 - speed / baseline.speed.mean) : 0,
    density: share(density / jamDensity),
    weather: share(Math.max(slippery, blind)),
    heavy: share(heavyShare),
  };
}

const settings = paramSchema({
  jamDensity: param.number({ default: 130, min: 1 }),
  raisedFrom: param.number({ default: 35, min: 0, max: 100 }),
  highFrom: param.number({ default: 60, min: 0, max: 100 }),
});

export default defineService({
  version: '1',
  params: settings,
  key: (state: ModelledTraffic) => roadKey(state),
  pipeline: (states$, { params }) =>
    states$.pipe(
      map((state): AccidentRisk => {
        const { cell, direction, lat, lon, time } = state;
        const factors = factorsOf(state, params.jamDensity);
        const names = Object.keys(WEIGHTS) as (keyof Factors)[];
        const index = Math.round(names.reduce((sum, name) => sum + WEIGHTS[name] * factors[name], 0));
        const raised = index >= params.raisedFrom ? 'raised' : 'low';
        const level = index >= params.highFrom ? 'high' : raised;
        return { type: 'accident-risk', cell, direction, lat, lon, time, index, level, factors };
      }),
    ),
});
