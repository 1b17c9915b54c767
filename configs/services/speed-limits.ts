// Compares each fix with the road's speed limit. It has no key, so its pool can grow as far as the rate demands.
import { defineService, mapAsync, type VehicleFix } from 'contraflow';
import { filter, map } from 'rxjs';

const LOOKUP_MS = 100;
const TOLERANCE_KMH = 3;

/** Simulates a slow map server: roads that run north and south allow 50 km/h, and the others 60. */
async function lookUpLimit({ heading = 0 }: VehicleFix): Promise<number> {
  await new Promise((resolve) => setTimeout(resolve, LOOKUP_MS));
  return heading % 180 === 0 ? 50 : 60;
}

export default defineService<VehicleFix, unknown>({
  version: '1',
  pipeline: (fixes$) =>
    fixes$.pipe(
      // Twenty calls at once, of 100 ms each: one replica handles 200 fixes a second.
      mapAsync(async (fix) => ({ fix, limitKmh: await lookUpLimit(fix) }), { concurrency: 20, timeout: 10_000 }),
      map(({ fix: { vehicle, time, speed = 0 }, limitKmh }) => ({
        vehicle,
        time,
        kmh: Math.round(speed * 3.6),
        limitKmh,
      })),
      filter(({ kmh, limitKmh }) => kmh > limitKmh + TOLERANCE_KMH),
    ),
});
