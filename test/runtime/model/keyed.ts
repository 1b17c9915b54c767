import { defineService, keyedProcess, keyedScan, withBroadcast } from 'contraflow';
import { map, merge, type Observable } from 'rxjs';
import { isBroadcast, isPoison, keyOf, mix, type Reading, TIMER_DELAY } from './behaviours.js';
import { jitter } from './jitter.js';

const refusePoison = (reading: Reading) => {
  if (isPoison(reading.n)) throw new Error('poison');
  return reading;
};

export default defineService({
  key: (reading: Reading, { params }) => keyOf(reading, String(params.by)),
  broadcast: {
    shared: {
      when: (reading: Reading, { params }) => params.kind === 'broadcast' && isBroadcast(reading),
      seed: () => 0,
      reduce: (total: number, reading: Reading) => mix(total, reading.n),
    },
  },
  pipeline(readings$: Observable<Reading>, { params }) {
    const scan = keyedScan(
      'total',
      (total, reading: Reading) => ({ ...reading, n: mix(total.n, reading.n + Number(params.salt)) }),
      () => ({ vehicle: '', lane: 0, n: 0 }),
    );
    const gather = keyedProcess<Reading, Reading, Reading>('gathered', {
      onRecord(reading, context) {
        if (!context.state) context.setTimer(context.time + Number(params.delay ?? TIMER_DELAY));
        context.state = { ...reading, n: mix(context.state?.n ?? context.watermark % 1000, reading.n) };
      },
      onTimer(context) {
        context.emit(context.state as Reading);
        context.state = undefined;
      },
    });
    switch (params.kind) {
      case 'await-scan':
        return readings$.pipe(jitter(), scan, map(refusePoison));
      case 'scan-await-fail':
        return readings$.pipe(scan, jitter(refusePoison));
      case 'overtake':
        return merge(readings$, readings$.pipe(jitter<Reading>())).pipe(scan);
      case 'timer':
        return readings$.pipe(gather);
      case 'await-timer':
        return readings$.pipe(jitter(), gather, jitter());
      case 'broadcast':
        return readings$.pipe(
          jitter<Reading>(),
          withBroadcast('shared', (reading, total: number) => ({ ...reading, n: mix(total, reading.n) })),
          scan,
        );
      default:
        return readings$.pipe(scan);
    }
  },
});
