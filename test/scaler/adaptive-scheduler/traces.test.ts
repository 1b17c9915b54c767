import { expect, it } from 'vitest';
import { builtInScheduler } from '../../../src/scaler/schedulers/built-in.js';
import { trace } from '../../../src/scaler/simulator/experiments.js';
import { simulate } from '../../../src/scaler/simulator/simulate.js';

it.each(['step', 'ramp'] as const)(
  'meets the objective on the %s trace with the fewest replica-seconds',
  async (name) => {
    const totalsOf = async (scheduler: string) => {
      const opened = builtInScheduler(scheduler, { params: {}, seed: 1 });
      const [run] = await simulate(trace(name).scenario(1), [opened], { seed: 1 });
      return run.totals;
    };
    const ours = await totalsOf('adaptive');
    expect(ours.secondsOutside).toBe(0);
    for (const other of ['baseline', 'threshold']) {
      const theirs = await totalsOf(other);
      expect(ours.replicaSeconds, other).toBeLessThan(theirs.replicaSeconds);
      expect(ours.resourcesChanged, other).toBeLessThan(theirs.resourcesChanged);
    }
  },
  30_000,
);
