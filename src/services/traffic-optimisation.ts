// Finds the cycle and greens with the least delay, which the controller's closed formula only approximates.
import { defineService, type Params, param, paramSchema } from 'contraflow';
import { filter, map } from 'rxjs';
import type { SignalPlan } from './traffic/records.js';
import { bestTiming, junctionDelay, saturation, type TimingLimits } from './traffic/signal-delay.js';

/** Durations are in seconds. */
export interface SignalOptimum extends Omit<SignalPlan, 'type' | 'phases'> {
  type: 'signal-optimum';
  phases: (SignalPlan['phases'][number] & { saturation: number })[];
  /** Mean delay of a vehicle under this timing and under the controller's. Absent where a queue never clears. */
  delay?: number;
  controllerDelay?: number;
}

const schema = paramSchema({
  minGreen: param.duration('7s', { min: '1s' }),
  minCycle: param.duration('30s'),
  maxCycle: param.duration('120s', { max: '5m' }),
});

function readLimits(given: Params): TimingLimits {
  const { minGreen, minCycle, maxCycle } = schema(given);
  if (minCycle > maxCycle) throw new RangeError('"minCycle" cannot be longer than "maxCycle"');
  return { minGreen: Math.ceil(minGreen / 1000), minCycle: minCycle / 1000, maxCycle: maxCycle / 1000 };
}

function optimise(plan: SignalPlan, limits: TimingLimits): SignalOptimum {
  const { phases } = plan;
  const { cycle, greens } = bestTiming(phases, plan.lostTime, limits);
  const delay = junctionDelay(phases, { cycle, greens });
  const controllerDelay = junctionDelay(phases, { cycle: plan.cycle, greens: phases.map(({ green }) => green) });
  return {
    ...plan,
    type: 'signal-optimum',
    cycle,
    oversaturated: delay === Infinity,
    phases: phases.map((phase, i) => ({ ...phase, green: greens[i], saturation: saturation(phase, greens[i], cycle) })),
    ...(delay < Infinity && { delay }),
    ...(controllerDelay < Infinity && { controllerDelay }),
  };
}

export default defineService<SignalPlan, SignalOptimum, TimingLimits>({
  params: readLimits,
  pipeline: (plans$, { params }) =>
    plans$.pipe(
      filter((plan) => plan.type === 'signal-plan'),
      map((plan) => optimise(plan, params)),
    ),
});
