import { defineService, keyedScan } from 'contraflow';

interface Fix {
  vehicle: string;
}

/** Passes each record on with its vehicle's count so far, so that every record reads and writes keyed state. */
export default defineService({
  version: '1',
  key: (fix: Fix) => fix.vehicle,
  pipeline: (fixes$) =>
    fixes$.pipe(
      keyedScan(
        'latest',
        (latest, fix) => ({ ...fix, count: latest.count + 1 }),
        () => ({ vehicle: '', count: 0 }),
      ),
    ),
});
