// Reports when a van's cargo has been above its limit for a while, and when that is over.
import { defineService, lookup, param, paramSchema, sustained, type VehicleFix } from 'contraflow';
import { filter, map, type Observable } from 'rxjs';

type Fix = VehicleFix<{ cargoC?: number }>;

export default defineService({
  key: (fix: Fix) => fix.vehicle,
  // `maxC` holds for a van that has no row, or an empty `max_c`.
  params: paramSchema({ maxC: param.number({ default: 8 }), for: param.duration('5m') }),
  pipeline: (fixes$: Observable<Fix>, { params, tables }) =>
    fixes$.pipe(
      filter((fix) => fix.cargoC !== undefined),
      lookup(tables.vans, { key: (fix: Fix) => fix.vehicle, needs: ['plate', 'max_c'] }),
      map(([{ vehicle, cargoC }, van]) => {
        const maxC = Number(van?.max_c ?? params.maxC);
        if (Number.isNaN(maxC)) throw new Error(`the max_c of ${vehicle} is no number: ${van?.max_c}`);
        return { vehicle, plate: van?.plate, cargoC: cargoC as number, maxC };
      }),
      sustained('too-warm', { enter: ({ cargoC, maxC }) => cargoC > maxC, for: params.for }),
      map(({ phase, since, time, record: { cargoC, ...van }, cause }) => ({
        type: phase === 'start' ? 'too-warm' : cause === 'exit' ? 'cold-again' : 'no-readings',
        ...van,
        // The end completes the start's row, which must keep the temperature that raised the alert.
        [phase === 'start' ? 'cargoC' : 'endC']: cargoC,
        start: since,
        time,
      })),
    ),
});
