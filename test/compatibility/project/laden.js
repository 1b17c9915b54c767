import { defineService, latestJoin } from 'contraflow';
import { map } from 'rxjs';

export default defineService({
  key: (record) => record.vehicle,
  pipeline: (records$) =>
    records$.pipe(
      latestJoin('load', { left: 'gate', right: 'loads', maxAge: '1h' }),
      map(({ key, time, right }) => ({ type: 'laden', vehicle: key, time, kg: right?.kg })),
    ),
});
