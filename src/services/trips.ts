// Cuts each vehicle's day into trips and the stops between them.
import { defineService, param, paramSchema } from 'contraflow';
import { type CleanFix, isPlaced, vehicleOf } from './fleet/fix.js';
import { followVehicle, usable } from './fleet/follow-vehicle.js';
import { journeys } from './fleet/journeys.js';
import { judgeMotion } from './fleet/motion.js';

const settings = paramSchema({
  minStop: param.duration('5m', { min: '1s' }),
  stopRadiusM: param.number({ default: 50, min: 1 }),
  minDistanceM: param.number({ default: 200, min: 1 }),
  maxGap: param.duration('15m', { min: '1s' }),
  forgetAfter: param.duration('4d', { min: '1m' }),
});

export default defineService({
  version: '1',
  key: vehicleOf,
  params: settings,
  pipeline: (fixes$, { params }) =>
    fixes$.pipe(
      usable('no position', (fix: CleanFix): fix is CleanFix => isPlaced(fix) || fix.ignition !== undefined),
      judgeMotion(params.stopRadiusM),
      followVehicle('journey', journeys(params)),
    ),
});
