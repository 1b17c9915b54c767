/** What one NMEA 0183 sentence says of a fix. */
import { type Packet, parseUnsafeNmeaSentence } from 'nmea-simple';

export const DAY_MS = 86_400_000;
const KNOT = 1852 / 3600;

export interface Sentence {
  /** Milliseconds since midnight in UTC. VTG has none, and belongs to the sentence before it. */
  clock?: number;
  /** Its clock has no fraction of a second. */
  isCoarse?: boolean;
  /** Days since 1970. */
  day?: number;
  /** The receiver had no fix. */
  isVoid?: boolean;
  hasChecksum?: boolean;
  values: Record<string, number | undefined>;
  fault?: string;
}

/** By type: how many fields it has at the least, and which of them hold its time and its latitude. */
const LAYOUTS = {
  RMC: { fields: 10, time: 1, lat: 3 },
  GGA: { fields: 11, time: 1, lat: 2 },
  GNS: { fields: 11, time: 1, lat: 2 },
  GLL: { fields: 7, time: 5, lat: 1 },
  ZDA: { fields: 5, time: 1, lat: 0 },
  VTG: { fields: 9, time: 0, lat: 0 },
};
/** Any talker will do, but P opens a maker's own sentence, such as Garmin's $PGRMC. */
const USED = /^\$[A-OQ-Z][A-Z0-9](RMC|GGA|GNS|GLL|ZDA|VTG)\b[^*\r\n]*(\*[0-9A-Fa-f]{0,2})?/;
const CLOCK = /^([01]\d|2[0-3])([0-5]\d)([0-5]\d|60)(\.\d+)?$/;
const POSITION = /^\d{0,2}[0-5]\d\.\d*,[NS],\d{0,3}[0-5]\d\.\d*,[EW]$/;

/** `text` starts at the `$`. It gives nothing for a sentence that has no bearing on a fix. */
export function readSentence(text: string, needsChecksum: boolean): Sentence | undefined {
  const [written, type, checksum] = USED.exec(text) ?? [];
  if (written === undefined) return undefined;
  const layout = LAYOUTS[type as keyof typeof LAYOUTS];
  const fields = written.split('*')[0].trimEnd().split(',');
  const faulty = (cause: string): Sentence => ({ values: {}, fault: `The ${type} sentence ${cause}` });
  const hasChecksum = checksum?.length === 3;
  if (!hasChecksum && (needsChecksum || checksum || fields.length < layout.fields)) return faulty('is cut short');
  // The oldest forms of VTG and GLL are shorter, and add nothing to a fix.
  if (fields.length < layout.fields) return type === 'VTG' || type === 'GLL' ? undefined : faulty('has too few fields');
  const packet = parseUnsafeNmeaSentence(written.trimEnd()) as Packet;
  if (hasChecksum && !packet.chxOk) return faulty('does not match its checksum');

  const isVoid = hasNoFix(packet, fields);
  if (type === 'VTG') return { values: isVoid ? {} : valuesOf(packet, fields), hasChecksum };
  const time = CLOCK.exec(fields[layout.time]);
  const clock = time ? Math.round((+time[1] * 3600 + +time[2] * 60 + +time[3] + +(time[4] ?? 0)) * 1000) : undefined;
  const moment = { clock, isCoarse: !time?.[4], hasChecksum };
  // A receiver that has no fix may not know the date either, so a void sentence's date is not believed.
  if (isVoid) return { ...moment, isVoid, values: {} };
  const day = dayOf(type, fields);
  if (type === 'ZDA') return clock === undefined || Number.isNaN(day) ? undefined : { ...moment, day, values: {} };
  if (clock === undefined) return faulty(`has "${fields[layout.time]}" for a time, which is not hhmmss`);
  if (Number.isNaN(day)) return faulty(`has "${fields[9]}" for a date, which is not ddmmyy`);
  const position = fields.slice(layout.lat, layout.lat + 4).join(',');
  if (!POSITION.test(position)) return faulty(`has "${position}" for a position, which is not ddmm.mm,N,dddmm.mm,E`);
  return { ...moment, day, values: valuesOf(packet, fields) };
}

function hasNoFix(packet: Packet, fields: string[]): boolean {
  if (packet.sentenceId === 'GGA') return packet.fixType === 'none';
  if (packet.sentenceId === 'GNS') return /^N*$/.test(fields[6]);
  return ('status' in packet && packet.status !== 'valid') || ('faaMode' in packet && packet.faaMode === 'N');
}

/** NaN for a date that does not exist, which the library would move into the next month. */
function dayOf(type: string, fields: string[]): number | undefined {
  const written = type === 'ZDA' ? fields.slice(2, 5).join('') : type === 'RMC' ? fields[9] : '';
  if (written === '') return undefined;
  const [, day, month, year] = (/^(\d\d)(\d\d)(\d\d|\d{4})$/.exec(written) ?? []).map(Number);
  // GPS time starts in 1980.
  const date = new Date(Date.UTC(year >= 100 ? year : year + (year < 80 ? 2000 : 1900), month - 1, day));
  return date.getUTCMonth() === month - 1 ? date.getTime() / DAY_MS : Number.NaN;
}

/** The library reads an empty field as 0, but a speed that is not given is unknown. */
function valuesOf(packet: Packet, fields: string[]): Sentence['values'] {
  const given = (field: number, value: number | undefined): number | undefined =>
    fields[field] && Number.isFinite(value) ? rounded(value as number) : undefined;
  const position = 'latitude' in packet ? { lat: rounded(packet.latitude), lon: rounded(packet.longitude) } : {};
  switch (packet.sentenceId) {
    case 'RMC':
      return { ...position, speed: given(7, packet.speedKnots * KNOT), course: given(8, packet.trackTrue) };
    case 'VTG': {
      const speed = given(5, packet.speedKnots * KNOT) ?? given(7, (packet.speedKmph ?? 0) / 3.6);
      return { speed, course: given(1, packet.trackTrue) };
    }
    case 'GGA':
    case 'GNS': {
      const [sat, hdop] = [given(7, packet.satellitesInView), given(8, packet.horizontalDilution)];
      return { ...position, ele: given(9, packet.altitudeMeters), sat, hdop };
    }
    default:
      return position;
  }
}

/** Nine decimals of a degree are a tenth of a millimetre. */
const rounded = (value: number): number => Math.round(value * 1e9) / 1e9;
