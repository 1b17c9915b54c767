import { defineService, distance, type VehicleFix } from 'contraflow';
import { filter, map, scan } from 'rxjs';

type Located = VehicleFix & { lat: number; lon: number };

interface Total {
  metres: number;
  last?: Located;
}

const isLocated = (fix: VehicleFix): fix is Located => fix.lat !== undefined && fix.lon !== undefined;

function addLeg({ metres, last }: Total, fix: Located): Total {
  return { metres: metres + (last ? distance(last, fix) : 0), last: fix };
}

export default defineService({
  version: '1',
  // Each vehicle has its own subscription, so its own total, which survives deploys and restarts.
  key: (fix: VehicleFix) => fix.vehicle,
  pipeline: (fixes$) =>
    fixes$.pipe(
      filter(isLocated),
      scan(addLeg, { metres: 0 }),
      map(({ metres, last }) => ({ vehicle: last?.vehicle, metres: Math.round(metres) })),
    ),
});
