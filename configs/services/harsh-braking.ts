// Raises one alert each time a vehicle brakes hard.
import { defineService, keyedScan, type VehicleFix } from 'contraflow';
import { filter, map } from 'rxjs';

interface Braking {
  last?: VehicleFix;
  /** Metres a second squared, between the last two fixes. */
  deceleration: number;
  /** How many fixes in a row were over the threshold. */
  streak: number;
  count: number;
}

const LONGEST_GAP_SECONDS = 5;

function track(state: Braking, fix: VehicleFix, threshold: number): Braking {
  const { last } = state;
  const seconds = last ? (fix.time - last.time) / 1000 : Number.POSITIVE_INFINITY;
  // A repeated or late fix says nothing new, and must not raise the last alert again.
  if (seconds < 0.5) return { ...state, streak: state.streak && state.streak + 1 };
  const deceleration = seconds <= LONGEST_GAP_SECONDS ? ((last?.speed ?? 0) - (fix.speed ?? 0)) / seconds : 0;
  const streak = deceleration >= threshold ? state.streak + 1 : 0;
  return { last: fix, deceleration, streak, count: state.count + (streak === 1 ? 1 : 0) };
}

export default defineService({
  version: '1',
  key: (fix: VehicleFix) => fix.vehicle,
  params: ({ threshold = 3 }) => {
    if (typeof threshold !== 'number' || threshold <= 0) throw new Error('threshold must be a number above 0, in m/s²');
    return { threshold };
  },
  pipeline: (fixes$, { params }) =>
    fixes$.pipe(
      filter((fix) => fix.speed !== undefined),
      keyedScan(
        'braking',
        (state, fix) => track(state, fix, params.threshold),
        (): Braking => ({ deceleration: 0, streak: 0, count: 0 }),
      ),
      filter(({ streak }) => streak === 1),
      map(({ last, deceleration, count }) => ({
        alert: 'harsh-braking',
        vehicle: last?.vehicle,
        time: last?.time,
        lat: last?.lat,
        lon: last?.lon,
        deceleration: Math.round(deceleration * 10) / 10,
        count,
      })),
    ),
});
