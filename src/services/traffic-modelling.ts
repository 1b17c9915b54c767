// Learns what is usual in each cell and direction at each time of the week. Until it has seen that time in an
// earlier week, the latest windows stand in.
import { defineService, keyedProcess, param, paramSchema } from 'contraflow';
import { rounded } from './traffic/numbers.js';
import type { Expectation, Measures, ModelledTraffic, TrafficState } from './traffic/records.js';
import { roadKey } from './traffic/records.js';

const schema = paramSchema({
  slot: param.duration('1h'),
  weeks: param.number({ default: 4, min: 1, max: 52 }),
  recent: param.duration('15m'),
  minSamples: param.number({ default: 5, min: 1 }),
  timezone: param.text('UTC'),
});

const DAY_MS = 86_400_000;

interface Slot {
  /** As it stood at the end of the last visit, so that today's incident does not become today's normal. */
  earlier: Profile | undefined;
  running: Profile;
  time: number;
}

interface Model {
  recent: Profile;
  /** By the minute of the week at which each starts. */
  slots: ReadonlyMap<number, Slot>;
}

export default defineService<TrafficState, ModelledTraffic, ReturnType<typeof schema>>({
  version: '1',
  params(given) {
    const settings = schema(given);
    timeOfWeekIn(settings.timezone);
    if (settings.slot < 300_000 || settings.slot > DAY_MS) throw new Error('slot must be from 5m to 24h');
    return settings;
  },
  key: roadKey,
  pipeline: (states$, { params }) => {
    const timeOfWeek = timeOfWeekIn(params.timezone);
    return states$.pipe(
      keyedProcess<TrafficState, Model, ModelledTraffic>('model', {
        ttl: (params.weeks * 7 + 1) * DAY_MS,
        onRecord(state, context) {
          const { recent, slots } = context.state ?? {};
          const window = state.time - state.start;
          const minute = (Math.floor(timeOfWeek(state.start) / params.slot) * params.slot) / 60_000;
          const slot = slots?.get(minute);
          const earlier = slot && state.time - slot.time > 2 * DAY_MS ? slot.running : slot?.earlier;
          const running = learn(slot?.running, state, (params.weeks * params.slot) / window);
          context.state = {
            recent: learn(recent, state, params.recent / window),
            slots: new Map(slots).set(minute, { earlier, running, time: state.time }),
          };
          const weekly = earlier && samplesOf(earlier) >= params.minSamples;
          const baseline = weekly ? baselineOf(earlier, 'week') : recent && baselineOf(recent, 'recent');
          context.emit({ ...state, type: 'traffic-model', baseline });
        },
      }),
    );
  },
});

/** A running mean and variance that weighs all samples alike at first, and then forgets the oldest. */
type Moments = readonly [samples: number, mean: number, variance: number];
type Profile = Record<'speed' | 'flow' | 'density' | 'stop', Moments>;
type Baseline = NonNullable<ModelledTraffic['baseline']>;

const NONE: Moments = [0, 0, 0];
const EMPTY: Profile = { speed: NONE, flow: NONE, density: NONE, stop: NONE };

function add([samples, mean, variance]: Moments, value: number, memory: number): Moments {
  const weight = 1 / Math.min(samples + 1, Math.max(1, memory));
  const error = value - mean;
  return [samples + 1, mean + weight * error, (1 - weight) * (variance + weight * error ** 2)];
}

/** `memory` is in windows. */
function learn(profile: Profile | undefined, state: Measures, memory: number): Profile {
  const { speed, flow, density, stop } = profile ?? EMPTY;
  return {
    speed: add(speed, state.speed, memory),
    flow: add(flow, state.flow, memory),
    density: add(density, state.density, memory),
    stop: state.longestStop ? add(stop, state.longestStop.seconds, memory) : stop,
  };
}

function samplesOf(profile: Profile): number {
  return profile.speed[0];
}

function baselineOf(profile: Profile, basis: Baseline['basis']): Baseline {
  const expect = ([, mean, variance]: Moments): Expectation => ({
    mean: rounded(mean),
    deviation: rounded(Math.sqrt(variance)),
  });
  const { speed, flow, density, stop } = profile;
  const samples = samplesOf(profile);
  return { basis, samples, speed: expect(speed), flow: expect(flow), density: expect(density), stop: expect(stop) };
}

const MINUTE_MS = 60_000;
const DAYS = ['Mon', 'Tue', 'Wed', 'Thu', 'Fri', 'Sat', 'Sun'];

/** Gives the milliseconds since Monday began, by a time zone's clock. */
function timeOfWeekIn(timeZone: string): (time: number) => number {
  // Formatting dates loads several megabytes of locale data.
  if (timeZone === 'UTC') return (time) => (time + 3 * DAY_MS) % (7 * DAY_MS);
  const format = formatIn(timeZone);
  let last = { minute: Number.NaN, ofWeek: 0 };
  return (time) => {
    const minute = Math.floor(time / MINUTE_MS);
    if (minute !== last.minute) {
      const parts = Object.fromEntries(format.formatToParts(time).map(({ type, value }) => [type, value]));
      last = { minute, ofWeek: (DAYS.indexOf(parts.weekday) * 24 + Number(parts.hour)) * 60 + Number(parts.minute) };
    }
    return last.ofWeek * MINUTE_MS + (time - minute * MINUTE_MS);
  };
}

function formatIn(timeZone: string): Intl.DateTimeFormat {
  try {
    const clock = { hour: 'numeric', minute: 'numeric', hourCycle: 'h23' } as const;
    return new Intl.DateTimeFormat('en', { timeZone, weekday: 'short', ...clock });
  } catch {
    throw new Error(`timezone must be a name such as Europe/Helsinki or UTC, not '${timeZone}'`);
  }
}
