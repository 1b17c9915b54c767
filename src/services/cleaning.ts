// Turns a raw feed into one that the other services can trust. Each fix that it drops is counted under a reason.
import { defineService, param, paramSchema, toMilliseconds } from 'contraflow';
import { KMH_PER_MPS, vehicleOf } from './fleet/fix.js';
import { inOrder } from './fleet/in-order.js';
import { possibleFixes, reachableFixes } from './fleet/plausible.js';

const MEMORY = toMilliseconds('1h');

const settings = paramSchema({
  maxSpeedKmh: param.number({ default: 250, min: 1 }),
  toleranceM: param.number({ default: 100, min: 0 }),
  recoverAfter: param.number({ default: 3, min: 2, integer: true }),
  delay: param.duration('15s', { min: '1ms' }),
  deriveWithin: param.duration('5m'),
});

export default defineService({
  version: '1',
  key: vehicleOf,
  params: settings,
  pipeline: (fixes$, { params }) => {
    const maxSpeed = params.maxSpeedKmh / KMH_PER_MPS;
    return fixes$.pipe(
      possibleFixes('possible', maxSpeed),
      inOrder('order', params.delay, MEMORY),
      reachableFixes('position', { ...params, maxSpeed, ttl: MEMORY }),
    );
  },
});
