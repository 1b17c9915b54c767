// Infers the road's surface from a weather station's readings. A road stays wet, or frozen, after the sky has cleared.
import { defineService, keyedProcess, param, paramSchema } from 'contraflow';
import { numberIn } from './traffic/numbers.js';
import type { RoadWeather, Surface, WeatherReading } from './traffic/records.js';

const GRIP: Record<Surface, { friction: number; speedFactor: number }> = {
  dry: { friction: 0.8, speedFactor: 1 },
  wet: { friction: 0.5, speedFactor: 0.92 },
  snow: { friction: 0.3, speedFactor: 0.75 },
  ice: { friction: 0.15, speedFactor: 0.65 },
};
const TRACE_MM_H = 0.1;
const SNOWS_UP_TO_C = 1;
const FROST_HUMIDITY = 95;
const FOG = { metres: 200, speedFactor: 0.88 };

interface Road {
  time: number;
  /** What last fell, and when. */
  fall?: { snow: boolean; time: number };
}

function surfaceOf(lying: Road['fall'], roadTemperature: number | undefined, humidity = 0): Surface {
  const freezing = roadTemperature !== undefined && roadTemperature <= 0;
  if (!lying) return freezing && humidity >= FROST_HUMIDITY ? 'ice' : 'dry';
  if (!freezing) return 'wet';
  return lying.snow ? 'snow' : 'ice';
}

const settings = paramSchema({ driesIn: param.duration('1h'), frozenFor: param.duration('6h') });

export default defineService({
  version: '1',
  params: settings,
  key: (reading: WeatherReading) => reading.station ?? 'weather',
  pipeline: (readings$, { params }) =>
    readings$.pipe(
      keyedProcess<WeatherReading, Road, RoadWeather>('road', {
        ttl: Math.max(params.driesIn, params.frozenFor),
        onRecord(reading, context) {
          const { time, key: station, state: before } = context;
          if (before && time < before.time) return context.skip('out-of-order');
          const road = numberIn(reading.roadTemperature) ?? numberIn(reading.temperature);
          const air = numberIn(reading.temperature) ?? road;
          const precipitation = numberIn(reading.precipitation);
          const visibility = numberIn(reading.visibility);
          if ((road ?? precipitation ?? visibility) === undefined) {
            throw new Error('the reading has no temperature, roadTemperature, precipitation or visibility');
          }

          const falling = (precipitation ?? 0) >= TRACE_MM_H;
          const fall = falling ? { snow: (air ?? Infinity) <= SNOWS_UP_TO_C, time } : before?.fall;
          const liesFor = (road ?? Infinity) <= 0 ? params.frozenFor : params.driesIn;
          const lying = fall && time - fall.time <= liesFor ? fall : undefined;
          const surface = surfaceOf(lying, road, numberIn(reading.humidity));
          // Snow that has melted freezes as ice.
          context.state = { time, fall: lying && surface === 'wet' ? { ...lying, snow: false } : lying };

          const { friction, speedFactor } = GRIP[surface];
          context.emit({
            type: 'road-weather',
            station,
            time,
            lat: numberIn(reading.lat),
            lon: numberIn(reading.lon),
            surface,
            friction,
            speedFactor: Math.min(speedFactor, (visibility ?? Infinity) < FOG.metres ? FOG.speedFactor : 1),
            visibility,
          });
        },
      }),
    ),
});
