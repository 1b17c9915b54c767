// Reports a vehicle that has stopped sending, and its return.
import { defineService, param, paramSchema, type VehicleFix } from 'contraflow';
import { type FleetEvent, placeOf, seconds, vehicleOf } from './fleet/fix.js';
import { type Follower, followVehicle } from './fleet/follow-vehicle.js';

interface SilenceEvent extends FleetEvent {
  type: 'vehicle-silent' | 'vehicle-back';
  lastSeen: number;
  silentS: number;
  /** As last reported. A tracker that fell silent with the ignition off is probably asleep. */
  ignition?: boolean;
}

const settings = paramSchema({
  after: param.duration('10m', { min: '1s' }),
  forgetAfter: param.duration('7d', { min: '1s' }),
});

function eventOf(type: SilenceEvent['type'], time: number, lastSeen: number, fix: VehicleFix): SilenceEvent {
  const { vehicle, ignition } = fix;
  const silentS = seconds(lastSeen, time);
  return { type, vehicle, time, ...placeOf(fix), lastSeen, silentS, ...(ignition !== undefined && { ignition }) };
}

function follower(params: ReturnType<typeof settings>): Follower<VehicleFix, 'heard' | 'silent', SilenceEvent> {
  return {
    maxGap: (state) => params.after + (state === 'silent' ? params.forgetAfter : 0),
    excusesOutages: true,
    lost(state, last, report, ended) {
      // The end of a file says nothing about a vehicle.
      if (state === 'silent' || ended) return undefined;
      report.emit(eventOf('vehicle-silent', last.time + params.after, last.time, last));
      return 'silent';
    },
    step(state, fix, previous, report) {
      if (state === 'silent' && previous) report.emit(eventOf('vehicle-back', fix.time, previous.time, fix));
      return 'heard';
    },
  };
}

export default defineService({
  version: '1',
  key: vehicleOf,
  params: settings,
  pipeline: (fixes$, { params }) => fixes$.pipe(followVehicle('silence', follower(params))),
});
