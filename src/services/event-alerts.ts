// Two detectors for each cell and direction: a standstill that outlasts any red light, and a one-sided CUSUM of speed
// against the baseline. Each event has one `start` and one `end`.
import { defineService, keyedProcess, type ProcessContext, param, paramSchema } from 'contraflow';
import { clamp } from './traffic/numbers.js';
import type { Expectation, ModelledTraffic, TrafficAlert } from './traffic/records.js';
import { roadKey } from './traffic/records.js';

const settings = paramSchema({
  stoppedFor: param.duration('80s'),
  slack: param.number({ default: 1, min: 0 }),
  threshold: param.number({ default: 5, min: 0.1 }),
  minVehicles: param.number({ default: 3, min: 1 }),
  // A baseline that has not seen several signal cycles takes an ordinary red light for a slowdown.
  minSamples: param.number({ default: 20, min: 1 }),
  clearAfter: param.duration('5m'),
});
type Settings = ReturnType<typeof settings>;

/** A very steady road must not make a small dip look large. */
const LEAST_DEVIATION_SHARE = 0.15;
const LEAST_DEVIATION = 0.5;
/** No single window, such as one that was all red, decides alone. */
const MOST_DEVIATIONS = 3;

interface Watch {
  stop?: TrafficAlert;
  slowdown?: TrafficAlert;
  /** `expected` is the baseline from before the drift, which would otherwise learn it. */
  drift?: { sum: number; since: number; expected: Expectation };
}
type Context = ProcessContext<Watch, TrafficAlert>;

function alertOf(event: TrafficAlert['event'], since: number, state: ModelledTraffic): TrafficAlert {
  const { cell, direction, lat, lon, time, speed } = state;
  const expectedSpeed = state.baseline?.speed.mean;
  return { type: 'traffic-alert', event, phase: 'start', cell, direction, lat, lon, time, since, speed, expectedSpeed };
}

function stopAlert(state: ModelledTraffic, params: Settings): TrafficAlert | undefined {
  const { longestStop: stop, baseline } = state;
  // A terminus or a level crossing has long stops every week.
  const usual = baseline?.basis === 'week' ? baseline.stop.mean + MOST_DEVIATIONS * baseline.stop.deviation : 0;
  if (!stop || stop.seconds < Math.max(params.stoppedFor / 1000, usual)) return undefined;
  const { vehicle, lat, lon } = stop;
  return { ...alertOf('stopped-vehicle', stop.time - stop.seconds * 1000, state), vehicle, lat, lon };
}

function nextDrift({ drift }: Watch, state: ModelledTraffic, params: Settings): Watch['drift'] {
  const { baseline } = state;
  if (!baseline || baseline.samples < params.minSamples) return undefined;
  const expected = drift?.expected ?? baseline.speed;
  const deviation = Math.max(expected.deviation, LEAST_DEVIATION_SHARE * expected.mean, LEAST_DEVIATION);
  const shortfall = clamp((expected.mean - state.speed) / deviation, -MOST_DEVIATIONS, MOST_DEVIATIONS);
  const step = shortfall - params.slack;
  // A few slow vehicles are no evidence of a slow road, but one fast vehicle is evidence of a clear one.
  if (step > 0 && state.vehicles < params.minVehicles) return drift;
  const sum = Math.min((drift?.sum ?? 0) + step, params.threshold);
  return sum > 0 ? { sum, since: drift?.since ?? state.start, expected } : undefined;
}

/** Emits a start or an end when the two differ, and returns the alert that is now open. */
function announce(
  context: Context,
  open: TrafficAlert | undefined,
  found: TrafficAlert | undefined,
  state: ModelledTraffic,
): TrafficAlert | undefined {
  if (found && !open) context.emit(found);
  if (open && !found) context.emit({ ...open, phase: 'end', time: state.time, speed: state.speed });
  return found && (open ?? found);
}

export default defineService({
  version: '1',
  params: settings,
  key: (state: ModelledTraffic) => roadKey(state),
  pipeline: (states$, { params }) =>
    states$.pipe(
      keyedProcess<ModelledTraffic, Watch, TrafficAlert>('watch', {
        onRecord(state, context) {
          const watch = context.state ?? {};
          const drift = nextDrift(watch, state, params);
          const slow =
            drift && (watch.slowdown || drift.sum >= params.threshold)
              ? { ...alertOf('slowdown', drift.since, state), expectedSpeed: drift.expected.mean }
              : undefined;
          const stop = announce(context, watch.stop, stopAlert(state, params), state);
          const slowdown = announce(context, watch.slowdown, slow, state);
          context.clearTimer();
          context.state = stop || drift ? { stop, slowdown, drift } : undefined;
          if (context.state) context.setTimer(state.time + params.clearAfter);
        },
        onTimer(context) {
          // The end of a file is not the end of an incident.
          const open = context.ended ? [] : [context.state?.stop, context.state?.slowdown];
          for (const alert of open) if (alert) context.emit({ ...alert, phase: 'end', time: context.time });
          context.state = undefined;
        },
      }),
    ),
});
