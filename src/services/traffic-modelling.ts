// Learns what is usual in each cell and direction at each time of the week. Until it has seen that time in an
// earlier week, the latest windows stand in.
import { defineService, keyedProcess, param, paramSchema } from 'contraflow';
import { baselineOf, learn, type Profile, samplesOf } from './traffic/baseline.js';
import { roadKey } from './traffic/grid.js';
import type { ModelledTraffic, TrafficState } from './traffic/records.js';
import { timeOfWeekIn } from './traffic/time-of-week.js';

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
