import { defineService } from 'contraflow';
import { identity, map, mergeMap, type Observable } from 'rxjs';
import { copies, isPoison, type Reading } from './behaviours.js';
import { jitter } from './jitter.js';

export default defineService({
  pipeline: (readings$: Observable<Reading>, { params }) =>
    readings$.pipe(
      mergeMap((reading) => copies(reading, Number(params.salt))),
      params.kind === 'copy' ? identity : jitter<Reading>(),
      map((reading) => {
        if (params.kind === 'fragile' && isPoison(reading.n)) throw new Error('poison');
        return reading;
      }),
    ),
});
