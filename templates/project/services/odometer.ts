import { defineService, distance, keyedScan, type VehicleFix } from 'contraflow';
import { filter, map } from 'rxjs';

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
  // Each vehicle has a total of its own, which survives deploys and restarts.
  key: (fix: VehicleFix) => fix.vehicle,
  pipeline: (fixes$) =>
    fixes$.pipe(
      filter(isLocated),
      keyedScan('total', addLeg, (): Total => ({ metres: 0 })),
      map(({ metres, last }) => ({ vehicle: last?.vehicle, metres: Math.round(metres) })),
    ),
});
