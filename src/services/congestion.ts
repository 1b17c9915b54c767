// Grades each cell and direction by its space-mean speed over the last windows, as a share of the free speed.
import { defineService, keyedProcess, param, paramSchema } from 'contraflow';
import { decay, rounded } from './traffic/numbers.js';
import type { Congestion, CongestionLevel, TrafficState } from './traffic/records.js';
import { roadKey } from './traffic/records.js';

const LEVELS: readonly CongestionLevel[] = ['free', 'slow', 'congested', 'jammed'];

interface Recent {
  time: number;
  metres: number;
  seconds: number;
  level: number;
}

const settings = paramSchema({
  freeSpeed: param.number({ default: 13.9, min: 0.1 }),
  slowBelow: param.number({ default: 0.67, min: 0, max: 1 }),
  congestedBelow: param.number({ default: 0.4, min: 0, max: 1 }),
  jammedBelow: param.number({ default: 0.2, min: 0, max: 1 }),
  hysteresis: param.number({ default: 0.05, min: 0, max: 1 }),
  minVehicles: param.number({ default: 2, min: 1 }),
  halfLife: param.duration('1m'),
});

export default defineService({
  version: '1',
  params: settings,
  key: (state: TrafficState) => roadKey(state),
  pipeline: (states$, { params }) => {
    const limits = [params.slowBelow, params.congestedBelow, params.jammedBelow];
    const levelAt = (ratio: number): number => limits.filter((limit) => ratio < limit).length;
    return states$.pipe(
      keyedProcess<TrafficState, Recent, Congestion>('recent', {
        ttl: '15m',
        onRecord(state, context) {
          const { time } = state;
          const before = context.state ?? { time, metres: 0, seconds: 0, level: 0 };
          const kept = decay(Math.max(0, time - before.time), params.halfLife);
          const metres = before.metres * kept + state.metres;
          const seconds = before.seconds * kept + state.seconds;
          const freeSpeed = params.freeSpeed * (state.weather?.speedFactor ?? 1);
          const ratio = metres / seconds / freeSpeed;
          // One vehicle at a red light is not a jam.
          const worst = state.vehicles < params.minVehicles ? 0 : levelAt(ratio);
          // It worsens at a limit, and improves only once it is clear of it.
          const level = Math.max(worst, Math.min(before.level, levelAt(ratio - params.hysteresis)));
          context.state = { time, metres, seconds, level };
          context.emit({
            ...state,
            type: 'congestion',
            level: LEVELS[level],
            freeSpeed: rounded(freeSpeed),
            ratio: rounded(ratio),
          });
        },
      }),
    );
  },
});
