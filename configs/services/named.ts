// Adds each van's plate and depot, as the table had them when the record was made.
import { defineService } from 'contraflow';
import { map } from 'rxjs';

export default defineService<{ vehicle: string }, unknown>({
  pipeline: (trips$, { tables }) =>
    trips$.pipe(
      map((trip) => {
        const van = tables.vans.get(trip.vehicle);
        return { ...trip, plate: van?.plate, depot: van?.depot };
      }),
    ),
});
