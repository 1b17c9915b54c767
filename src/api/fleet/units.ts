/** Names and values as a person reads them. The browser app uses this file too. */

export interface Quantity {
  label: string;
  unit?: string;
  /** What turns the field's value into that unit. */
  factor: number;
}

/** The fields of a `VehicleFix`, which are in SI units. */
const STANDARD = new Map<string, Omit<Quantity, 'label'>>([
  ['speed', { unit: 'km/h', factor: 3.6 }],
  ['acceleration', { unit: 'm/s²', factor: 1 }],
  ['heading', { unit: '°', factor: 1 }],
  ['accuracy', { unit: 'm', factor: 1 }],
  ['odometer', { unit: 'km', factor: 0.001 }],
]);

/** By the last word of a field's name, as in `cargoC` or `max_kmh`. */
const UNITS = new Map(
  Object.entries({
    kmh: 'km/h',
    kph: 'km/h',
    mph: 'mph',
    mps: 'm/s',
    km: 'km',
    m: 'm',
    s: 's',
    ms: 'ms',
    c: '°C',
    f: '°F',
    pct: '%',
    percent: '%',
    v: 'V',
    l: 'l',
    kg: 'kg',
    kw: 'kW',
    kwh: 'kWh',
    kpa: 'kPa',
    bar: 'bar',
    rpm: 'rpm',
  }),
);
const SPEEDS = ['kmh', 'kph', 'mph', 'mps'];

/** `cargoTemp`, `cargo_temp` and `cargo-temp` are all "cargo temp". An abbreviation keeps its capitals. */
export function wordsOf(name: string): string[] {
  const words = name.replace(/([\p{Ll}\d])(\p{Lu})/gu, '$1 $2').split(/[\s_.-]+/);
  return words.filter(Boolean).map((word) => (/^\p{Lu}[\p{Lu}\d]+$/u.test(word) ? word : word.toLowerCase()));
}

export const capitalised = (text: string): string => text.charAt(0).toUpperCase() + text.slice(1);

export function quantityOf(name: string): Quantity {
  const standard = STANDARD.get(name);
  if (standard) return { label: name, ...standard };
  const words = wordsOf(name);
  const last = words.at(-1)?.toLowerCase() ?? '';
  if (words.length === 1 && SPEEDS.includes(last)) return { label: 'speed', unit: UNITS.get(last), factor: 1 };
  const unit = words.length > 1 ? UNITS.get(last) : undefined;
  return { label: words.slice(0, unit ? -1 : undefined).join(' '), unit, factor: 1 };
}

export function numberText(value: number, unit?: string): string {
  const isWhole = ['km/h', 'mph', '°'].includes(unit ?? '') || Math.abs(value) >= 1000;
  const digits =
    Math.abs(value) < 1 && !isWhole ? Number(value.toPrecision(2)) : Number(value.toFixed(isWhole ? 0 : 2));
  if (!unit) return String(digits);
  return `${digits.toLocaleString('en-US', { maximumFractionDigits: 6 })}${['°', '%'].includes(unit) ? '' : ' '}${unit}`;
}

export const speedText = (kmh: number): string => numberText(kmh, 'km/h');

export function distanceText(metres: number): string {
  return metres < 999.5 ? `${Math.round(metres)} m` : numberText(Math.round(metres / 100) / 10, 'km');
}

/** Rounds down, as ages are told. */
export function spanText(ms: number): string {
  const [seconds, minutes, hours, days] = [1000, 60_000, 3_600_000, 86_400_000].map((unit) => Math.floor(ms / unit));
  if (seconds < 120) return `${Math.max(0, seconds)} s`;
  if (minutes < 60) return `${minutes} min`;
  if (hours < 48) return minutes % 60 === 0 ? `${hours} h` : `${hours} h ${minutes % 60} min`;
  return `${days} days`;
}

export function placeText({ lat, lon }: { lat: number; lon: number }): string {
  return `${Math.abs(lat).toFixed(4)}°${lat < 0 ? 'S' : 'N'} ${Math.abs(lon).toFixed(4)}°${lon < 0 ? 'W' : 'E'}`;
}

/** For a search, in which letter case and accents do not count. */
export const folded = (text: string): string => text.toLowerCase().normalize('NFKD').replace(/\p{M}/gu, '');
