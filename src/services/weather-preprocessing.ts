// Brings a station's readings to the units that road-weather takes, and takes out the values that cannot be right.
import { defineService, keyedProcess, type ProcessContext, param, paramSchema } from 'contraflow';
import { type Conversion, conversion, numberIn, unitsOf } from './traffic/numbers.js';
import type { WeatherReading } from './traffic/records.js';

type Field = 'temperature' | 'roadTemperature' | 'precipitation' | 'humidity' | 'visibility';
type Fault = 'not-a-number' | 'out-of-range' | 'spike';

interface CleanWeather extends WeatherReading {
  type: 'weather';
  /** The values that were taken out, and why. */
  rejected?: Partial<Record<Field, Fault>>;
}

interface Check {
  field: Field;
  convert: Conversion;
  min: number;
  max: number;
  /** The largest believable change in `STEP_PERIOD`. Rain and fog can set in at once, so they have none. */
  step?: number;
}

interface Sample {
  value: number;
  time: number;
}

/** For each field, the last accepted sample and then a rejected one that the next may yet confirm. */
type RecentSamples = Partial<Record<Field, Sample[]>>;
type Settings = ReturnType<typeof params>;

const STEP_PERIOD = 600_000;

const params = paramSchema({
  temperatureUnit: param.oneOf(unitsOf('temperature'), 'C'),
  precipitationUnit: param.oneOf(unitsOf('precipitation'), 'mm/h'),
  humidityUnit: param.oneOf(unitsOf('share'), 'percent'),
  visibilityUnit: param.oneOf(unitsOf('length'), 'm'),
  temperatureStep: param.number({ default: 5, min: 0 }),
  humidityStep: param.number({ default: 30, min: 0 }),
  ttl: param.duration('3h', { min: '1s' }),
});

function checksOf(settings: Settings): Check[] {
  const celsius = { convert: conversion(settings.temperatureUnit, 'C'), step: settings.temperatureStep };
  const percent = { convert: conversion(settings.humidityUnit, 'percent'), step: settings.humidityStep };
  return [
    { field: 'temperature', ...celsius, min: -70, max: 60 },
    { field: 'roadTemperature', ...celsius, min: -70, max: 90 },
    { field: 'humidity', ...percent, min: 0, max: 100 },
    { field: 'precipitation', convert: conversion(settings.precipitationUnit, 'mm/h'), min: 0, max: 400 },
    { field: 'visibility', convert: conversion(settings.visibilityUnit, 'm'), min: 0, max: 200_000 },
  ];
}

function isSpike(sample: Sample, earlier: Sample[], step: number): boolean {
  const agrees = ({ value, time }: Sample): boolean =>
    Math.abs(sample.value - value) <= step * Math.max(1, Math.abs(sample.time - time) / STEP_PERIOD);
  return earlier.length > 0 && !earlier.some(agrees);
}

function clean(reading: WeatherReading, context: ProcessContext<RecentSamples, CleanWeather>, checks: Check[]): void {
  const station = { ...context.state };
  const result: CleanWeather = { ...reading, type: 'weather', time: context.time };
  const reject = (field: Field, fault: Fault): void => {
    result.rejected = { ...result.rejected, [field]: fault };
  };
  for (const { field, convert, min, max, step } of checks) {
    const given: unknown = reading[field];
    delete result[field];
    if (String(given ?? '').trim() === '') continue;
    // Rounding keeps 32 °F from landing a hair to either side of freezing.
    const value = Math.round(convert(numberIn(given) ?? Number.NaN) * 1e6) / 1e6 + 0;
    const [sample, earlier] = [{ value, time: context.time }, station[field] ?? []];
    if (Number.isNaN(value)) reject(field, 'not-a-number');
    else if (value < min || value > max) reject(field, 'out-of-range');
    else if (step !== undefined && isSpike(sample, earlier, step)) {
      reject(field, 'spike');
      station[field] = [earlier[0], sample];
    } else {
      result[field] = value;
      if (step !== undefined) station[field] = [sample];
    }
  }
  context.state = station;
  if (checks.some(({ field }) => field in result)) context.emit(result);
  else context.divert('unusable', { ...reading, rejected: result.rejected });
}

export default defineService<WeatherReading, CleanWeather, Settings>({
  params,
  key: (reading) => reading.station ?? 'weather',
  pipeline: (readings$, { params: settings }) => {
    const checks = checksOf(settings);
    return readings$.pipe(
      keyedProcess<WeatherReading, RecentSamples, CleanWeather>('station', {
        ttl: settings.ttl,
        onRecord: (reading, context) => clean(reading, context, checks),
      }),
    );
  },
});
