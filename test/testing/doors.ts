import { defineService, named, paramSchema } from 'contraflow';
import { distinctUntilKeyChanged, EMPTY, ignoreElements, map, merge, scan, switchMap, timer } from 'rxjs';

export default defineService({
  key: (fix: { vehicle: string; time: number; door: string }) => fix.vehicle,
  params: paramSchema({}),
  pipeline: (fixes$) =>
    merge(
      fixes$.pipe(
        distinctUntilKeyChanged('door'),
        switchMap((fix) => (fix.door === 'open' ? timer(600_000).pipe(map(() => fix)) : EMPTY)),
      ),
      fixes$.pipe(
        named(
          'fixes',
          scan((n) => n + 1, 0),
        ),
        ignoreElements(),
      ),
    ),
});
