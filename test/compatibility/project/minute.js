import { aggregates, defineService, tumblingWindow } from 'contraflow';
import { map } from 'rxjs';

const aggregate = aggregates.combine({ fixes: aggregates.count(), speeds: aggregates.sum((fix) => fix.speed) });

export default defineService({
  key: (fix) => fix.vehicle,
  pipeline: (fixes$, { params: { clock } }) =>
    fixes$.pipe(
      tumblingWindow('minute', { size: '1m', clock, aggregate }),
      map(({ key, start, value }) => ({ type: `${clock}-minute`, vehicle: key, start, ...value })),
    ),
});
