import { defineService, silence } from 'contraflow';
import { map } from 'rxjs';

export default defineService({
  key: (fix) => fix.vehicle,
  pipeline: (fixes$) =>
    fixes$.pipe(
      silence('quiet', { after: '2m' }),
      map(({ key, phase, lastSeen, time }) => ({ type: phase, vehicle: key, lastSeen, time })),
    ),
});
