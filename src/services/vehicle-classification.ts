// Classes each vehicle by the kind that it or a camera states, or else by the mean of its measured lengths.
import { defineService, keyedProcess, param, paramSchema } from 'contraflow';
import { type ClassifiedVehicle, type Detection, requireDetection, type VehicleClass } from './traffic/records.js';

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

/** Passenger car units: how much of a green light each takes, compared with a car. */
const PCU: Record<VehicleClass, number> = {
  'two-wheeler': 0.4,
  car: 1,
  van: 1,
  bus: 2,
  truck: 2.3,
  tram: 3,
  unknown: 1,
};

const NAMES: [VehicleClass, string[]][] = [
  ['two-wheeler', ['two-wheeler', 'bicycle', 'bike', 'moped', 'motorbike', 'motorcycle', 'scooter']],
  ['car', ['car', 'passenger', 'suv', 'taxi']],
  ['van', ['van', 'delivery', 'minibus', 'pickup']],
  ['bus', ['bus', 'coach', 'trolleybus']],
  ['truck', ['truck', 'hgv', 'lorry', 'trailer']],
  ['tram', ['tram', 'streetcar']],
];
const BY_NAME = new Map(NAMES.flatMap(([kind, names]) => names.map((name) => [name, kind] as const)));

function classOfKind(kind: string | undefined): VehicleClass | undefined {
  return kind === undefined ? undefined : BY_NAME.get(kind.trim().toLowerCase());
}

/** Length alone cannot tell a bus from a truck. */
function classOfLength(metres: number): VehicleClass {
  if (metres < 2.8) return 'two-wheeler';
  if (metres < 5.3) return 'car';
  return metres < 7.5 ? 'van' : 'truck';
}
