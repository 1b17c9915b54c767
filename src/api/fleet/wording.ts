/** Puts an alert or a trip into words. Times stay numbers, since only the browser knows its user's time zone. */

import { type Fields, isEpochMs, numberIn, readingsIn, textIn } from './fields.js';
import { capitalised, distanceText, numberText, quantityOf, spanText, speedText, wordsOf } from './units.js';

/** A phrase, and the time that follows it, if any. */
export interface Fact {
  text: string;
  time?: number;
}

export interface Wording {
  title: string;
  facts: Fact[];
  /** The start and the end of something that lasts have the same `kind` and `start`. */
  episode?: Episode;
}

export interface Episode {
  kind: string;
  start: number;
  /** Set on the end: how it went. */
  outcome?: string;
}

/** The service that emitted a record. */
export interface Origin {
  name: string;
  /** The condition, if it is `use: alert`. */
  when?: string;
}

/** Reads the fields that a phrase needs, and remembers which, so that those that a user's version adds are told too. */
class Reader {
  readonly used = new Set(['type']);
  isComplete = true;

  constructor(private readonly record: Fields) {}

  number(name: string): number {
    const value = numberIn(this.record, [name]);
    this.used.add(name);
    this.isComplete &&= value !== undefined;
    return value ?? 0;
  }

  text(name: string): string | undefined {
    this.used.add(name);
    return this.record[name] == null ? undefined : String(this.record[name]);
  }

  kmh = (name: string): string => speedText(this.number(name));
  span = (name = 'durationS'): string => spanText(this.number(name) * 1000);
}

interface Phrases {
  title: string;
  says?: (string | false | undefined)[];
  episode?: Episode;
}

function speeding(read: Reader, ended: boolean): Phrases {
  const [zone, top, lasted] = [read.text('zone'), read.kmh('maxKmh'), read.span()];
  const outcome = ended ? `Lasted ${lasted}, at up to ${top}` : undefined;
  return {
    title: 'Speeding',
    says: [`${top} where the limit is ${read.kmh('limitKmh')}${zone ? `, in ${zone}` : ''}`],
    episode: { kind: 'speeding', start: read.number('start'), outcome },
  };
}

function idling(read: Reader, ended: boolean): Phrases {
  const lasted = read.span();
  return {
    title: 'Idling',
    says: [`Standing ${read.text('ignition') === 'on' ? 'with the engine on ' : ''}for ${lasted}`],
    episode: { kind: 'idling', start: read.number('start'), outcome: ended ? `Lasted ${lasted}` : undefined },
  };
}

function harsh(read: Reader, title: string): Phrases {
  const [from, to] = [read.number('fromKmh'), read.number('toKmh')];
  const force = `${Math.abs(read.number('acceleration')).toFixed(1)} m/s²`;
  const took = numberText(Math.round(read.number('durationS') * 10) / 10, 's');
  const change = read.text('basis') === 'reported' ? 'At' : `From ${Math.round(from)} to`;
  return { title, says: [`${change} ${speedText(to)}${change === 'At' ? '' : ` in ${took}`}`, force] };
}

function geofence(read: Reader, verb: string, stay?: string): Phrases {
  const [zone, lasted, initial] = [read.text('zone'), read.span(), read.text('initial')];
  read.number('start');
  return { title: `${initial ? 'First heard in' : verb} ${zone ?? 'a zone'}`, says: [stay && `${stay} ${lasted}`] };
}

function silence(read: Reader, ended: boolean): Phrases {
  const [lasted, ignition] = [read.span('silentS'), read.text('ignition')];
  return {
    title: 'Silent',
    says: [`No signal for ${lasted}`, !ended && ignition && `ignition was ${ignition === 'true' ? 'on' : 'off'}`],
    episode: { kind: 'silent', start: read.number('lastSeen'), outcome: ended ? `Back after ${lasted}` : undefined },
  };
}

function trafficAlert(read: Reader, record: Fields, time: number): Phrases {
  const [event, start, speed] = [read.text('event'), read.number('since'), speedText(read.number('speed') * 3.6)];
  const usual = read.text('expectedSpeed') && `usually ${speedText(read.number('expectedSpeed') * 3.6)}`;
  const direction = read.text('direction');
  const kind = `${event} ${textIn(record, ['cell'])} ${direction}`;
  read.text('cell');
  return {
    title: event === 'slowdown' ? 'Slow traffic' : 'Stopped vehicle',
    says: [`Traffic heading ${direction} moves at ${speed}`, usual],
    episode: { kind, start, outcome: read.text('phase') === 'end' ? `Lasted ${spanText(time - start)}` : undefined },
  };
}

function trip(read: Reader, record: Fields): Phrases {
  const [start, endedBy] = [read.number('start'), read.text('endedBy')];
  for (const name of ['startLat', 'startLon']) read.text(name);
  return {
    title: `${distanceText(read.number('distanceM'))} in ${read.span()}`,
    says: [
      `${read.kmh('meanKmh')} on average`,
      'maxKmh' in record && `up to ${read.kmh('maxKmh')}`,
      endedBy !== 'stop' && endedBy,
    ],
    episode: { kind: 'trip', start, outcome: '' },
  };
}

/** By the `type` of the record. */
const BUILT_IN = new Map<unknown, (read: Reader, record: Fields, time: number) => Phrases>([
  ['speeding-start', (read) => speeding(read, false)],
  ['speeding-end', (read) => speeding(read, true)],
  ['idling-start', (read) => idling(read, false)],
  ['idling-end', (read) => idling(read, true)],
  ['harsh-braking', (read) => harsh(read, 'Harsh braking')],
  ['harsh-acceleration', (read) => harsh(read, 'Harsh acceleration')],
  ['geofence-enter', (read) => geofence(read, 'Entered')],
  ['geofence-dwell', (read) => geofence(read, 'Staying in', 'There for')],
  ['geofence-exit', (read) => geofence(read, 'Left', 'After')],
  ['vehicle-silent', (read) => silence(read, false)],
  ['vehicle-back', (read) => silence(read, true)],
  ['traffic-alert', trafficAlert],
  ['trip-start', (read) => ({ title: 'Under way', episode: { kind: 'trip', start: read.number('start') } })],
  ['trip', trip],
  [
    'stop',
    (read) => ({
      title: `Stopped for ${read.span()}`,
      episode: { kind: 'stop', start: read.number('start'), outcome: '' },
    }),
  ],
]);

const TITLES = ['title', 'alert', 'alarm', 'event', 'type'];
const MESSAGES = ['message', 'text', 'description'];
const MOST_FACTS = 8;
const LONGEST_TEXT = 300;
const TIME_WORDS = ['time', 'at', 'start', 'end', 'since', 'until', 'seen', 'ts', 'timestamp'];

const shortened = (text: string): string => (text.length > LONGEST_TEXT ? `${text.slice(0, LONGEST_TEXT)}…` : text);
/** What a person wrote stays as it is, and a name from code becomes words. */
const titleOf = (name: string): string => capitalised(/\s/.test(name) ? name : wordsOf(name).join(' ') || name);

export function isTime(name: string, value: unknown): value is number {
  return isEpochMs(value) && TIME_WORDS.includes(wordsOf(name).at(-1)?.toLowerCase() ?? '');
}

function factOf(name: string, value: unknown): Fact {
  const words = wordsOf(name).join(' ');
  if (isTime(name, value)) return { text: words, time: value };
  if (typeof value === 'boolean') {
    return { text: name === 'ignition' ? `ignition ${value ? 'on' : 'off'}` : `${words}: ${value ? 'yes' : 'no'}` };
  }
  const { label, unit, factor } = quantityOf(name);
  const number = typeof value === 'number' || unit ? numberIn({ value }, ['value']) : undefined;
  if (number === undefined) {
    const text = shortened(typeof value === 'string' ? value : JSON.stringify(value));
    return { text: MESSAGES.includes(name) ? text : `${words}: ${text}` };
  }
  if (unit === 's' && number >= 120) return { text: `${label} ${spanText(number * 1000)}` };
  return {
    text: `${label} ${unit === 'm' && number >= 1000 ? distanceText(number) : numberText(number * factor, unit)}`,
  };
}

function factsOf(readings: [string, unknown][]): Fact[] {
  const told = readings.filter(([, value]) => value != null && value !== '');
  told.sort(([a], [b]) => Number(MESSAGES.includes(b)) - Number(MESSAGES.includes(a)));
  return told.slice(0, MOST_FACTS).map(([name, value]) => factOf(name, value));
}

function builtInWording(record: Fields, time: number): Wording | undefined {
  const read = new Reader(record);
  const phrases = BUILT_IN.get(record.type)?.(read, record, time);
  // A user's own record may have the same type, and other fields.
  if (!phrases || !read.isComplete) return undefined;
  const { title, says = [], episode } = phrases;
  const added = factsOf(readingsIn(record).filter(([name]) => !read.used.has(name)));
  return { title, facts: [...says.flatMap((text) => (text ? [{ text }] : [])), ...added], episode };
}

const CAUSES = new Map<unknown, string>([
  ['gap', ', until the readings stopped'],
  ['endOfInput', ', until the input ended'],
]);

function ownWording(record: Fields, time: number, { name: service, when }: Origin): Wording {
  const [, stem, typePhase] = /^(.+)[-_](start|end)$/.exec(textIn(record, ['type']) ?? '') ?? [];
  const phase = typePhase ?? record.phase;
  const start = numberIn(record, ['start', 'since']);
  const lasts = start !== undefined && (phase === 'start' || phase === 'end');
  // `use: alert` passes on the whole record, in which only the service's name tells what is wrong.
  const isRule = stem === 'alert' && lasts;
  const names: Fields = { ...record, type: lasts && stem ? stem : record.type };
  const field = isRule
    ? undefined
    : TITLES.find((name) => typeof names[name] === 'string' && /\p{L}/u.test(names[name]));
  const title = titleOf(shortened(field ? String(names[field]) : service));

  const hidden = [field, ...(lasts ? ['type', 'phase', 'start', 'since', 'durationS', 'cause'] : [])];
  const readings = readingsIn(record).filter(([name]) => !hidden.includes(name));
  const named = new Set(when?.toLowerCase().match(/[\p{L}\d_]+/gu));
  const tested = readings.filter(([name]) => named.has(name.toLowerCase().split('.').at(-1) as string));
  const facts = factsOf(tested.length > 0 ? tested : readings);
  if (!lasts) return { title, facts };
  if (phase === 'start') return { title, facts, episode: { kind: title, start } };
  // A rule's end has the readings that were in order again.
  const ending = tested.length > 0 ? `, and ended with ${facts.map(({ text }) => text).join(', ')}` : '';
  const outcome = `Lasted ${spanText(time - start)}${CAUSES.get(record.cause) ?? ending}`;
  return { title, facts: isRule ? [] : facts, episode: { kind: title, start, outcome } };
}

export function wordingOf(record: Fields, time: number, origin: Origin): Wording {
  return builtInWording(record, time) ?? ownWording(record, time, origin);
}
