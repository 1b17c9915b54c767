import { createHmac } from 'node:crypto';
import { defineService, keyedScan } from 'contraflow';

export default defineService({
  key: (fix) => fix.vehicle,
  pipeline: (fixes$, { params: { depot, apiToken } }) =>
    fixes$.pipe(
      keyedScan(
        'count',
        ({ n }, { vehicle }) => {
          const signature = createHmac('sha256', apiToken).update(vehicle).digest('hex').slice(0, 8);
          return { type: 'count', vehicle, n: n + 1, depot, signature };
        },
        () => ({ n: 0 }),
      ),
    ),
});
