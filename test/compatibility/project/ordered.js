import { defineService, reorder } from 'contraflow';
import { map } from 'rxjs';

export default defineService({
  key: (fix) => fix.vehicle,
  pipeline: (fixes$) =>
    fixes$.pipe(
      reorder('held', { delay: '30s' }),
      map(({ vehicle, time }) => ({ type: 'ordered', vehicle, time })),
    ),
});
