/** Running means and variances that weigh all samples alike at first, and then forget the oldest. */
import { rounded } from './numbers.js';
import type { Expectation, Measures, ModelledTraffic } from './records.js';

type Moments = readonly [samples: number, mean: number, variance: number];
export type Profile = Record<'speed' | 'flow' | 'density' | 'stop', Moments>;
type Baseline = NonNullable<ModelledTraffic['baseline']>;

const NONE: Moments = [0, 0, 0];
const EMPTY: Profile = { speed: NONE, flow: NONE, density: NONE, stop: NONE };

function add([samples, mean, variance]: Moments, value: number, memory: number): Moments {
  const weight = 1 / Math.min(samples + 1, Math.max(1, memory));
  const error = value - mean;
  return [samples + 1, mean + weight * error, (1 - weight) * (variance + weight * error ** 2)];
}

/** `memory` is in windows. */
export function learn(profile: Profile | undefined, state: Measures, memory: number): Profile {
  const { speed, flow, density, stop } = profile ?? EMPTY;
  return {
    speed: add(speed, state.speed, memory),
    flow: add(flow, state.flow, memory),
    density: add(density, state.density, memory),
    stop: state.longestStop ? add(stop, state.longestStop.seconds, memory) : stop,
  };
}

export function samplesOf(profile: Profile): number {
  return profile.speed[0];
}

export function baselineOf(profile: Profile, basis: Baseline['basis']): Baseline {
  const expect = ([, mean, variance]: Moments): Expectation => ({
    mean: rounded(mean),
    deviation: rounded(Math.sqrt(variance)),
  });
  const { speed, flow, density, stop } = profile;
  const samples = samplesOf(profile);
  return { basis, samples, speed: expect(speed), flow: expect(flow), density: expect(density), stop: expect(stop) };
}
