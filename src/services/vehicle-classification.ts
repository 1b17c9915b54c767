// Classes each vehicle by the kind that it or a camera states, or else by the mean of its measured lengths.
import { defineService, keyedProcess, param, paramSchema } from 'contraflow';
import { requireDetection } from './traffic/grid.js';
import type { ClassifiedVehicle, Detection, VehicleClass } from './traffic/records.js';
import { classOfKind, classOfLength, PCU } from './traffic/vehicle-classes.js';

interface Evidence {
  stated?: VehicleClass;
  lengthSum: number;
  lengths: number;
  told?: ClassifiedVehicle;
}

const NONE: Evidence = { lengthSum: 0, lengths: 0 };

function weigh(known: Evidence, { kind, length }: Detection): Evidence {
  if (known.stated) return known;
  const stated = classOfKind(kind);
  if (stated) return { ...known, stated };
  return length === undefined ? known : { ...known, lengthSum: known.lengthSum + length, lengths: known.lengths + 1 };
}

const settings = paramSchema({ repeat: param.duration('30s'), forgetAfter: param.duration('5m') });

export default defineService({
  version: '1',
  params: settings,
  key: requireDetection,
  pipeline: (detections$, { params }) =>
    detections$.pipe(
      keyedProcess<Detection, Evidence, ClassifiedVehicle>('evidence', {
        ttl: params.forgetAfter,
        onRecord(detection, context) {
          const { vehicle, time, cell } = detection;
          const evidence = weigh(context.state ?? NONE, detection);
          const { stated, lengthSum, lengths, told } = evidence;
          const found = stated ?? (lengths > 0 ? classOfLength(lengthSum / lengths) : 'unknown');
          context.state = evidence;
          if (told?.cell === cell && told.class === found && Math.abs(time - told.time) < params.repeat) return;
          const news: ClassifiedVehicle = { type: 'vehicle-class', vehicle, time, cell, class: found, pcu: PCU[found] };
          context.state = { ...evidence, told: news };
          context.emit(news);
        },
      }),
    ),
});
