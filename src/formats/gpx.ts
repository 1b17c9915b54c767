/**
 * Turns each GPX track point into a JSON object. Points are found one by one and only then parsed, so that a broken
 * one costs only itself, and reading can resume after any of them.
 */
import { Parser } from 'htmlparser2';
import { legibleText } from '../base/encoding.js';
import type { RawMessage } from '../storage/entries.js';
import type { Frame, Framer } from './framer.js';
import { isSpace } from './framer.js';

interface GpxState {
  /** Between a track's start and its first segment, where a `name` is the track's. */
  inTrackHead?: boolean;
  track?: string;
  found?: 'places' | 'points';
}

/** A tag, comment, CDATA section or declaration. */
interface Markup {
  end: number;
  /** Without its namespace prefix. Empty for all but tags. */
  name: string;
  closes?: boolean;
  isEmpty?: boolean;
}

const [OPEN, CLOSE, SLASH] = Buffer.from('<>/');
const VERBATIM = [
  ['<!--', '-->'],
  ['<![CDATA[', ']]>'],
];
const TAG_NAME = /^<(\/?)(?:[\w.-]+:)?([\w.-]*)/;
/** No point holds one of these, so they end a point that was left open. */
const STRUCTURE = new Set(['gpx', 'trk', 'trkseg', 'trkpt', 'rte', 'rtept', 'wpt']);
const DECIMAL = /^[-+]?(?:0|[1-9]\d*)(?:\.\d+)?(?:e[-+]?\d+)?$/i;
const NO_TRACK = 'The file has waypoints or routes but no track, and only the points of a track (<trkpt>) are fixes';

/** There is no state until the root element. */
export const gpxFramer: Framer<GpxState> = {
  next(bytes, at, last, state) {
    if (bytes[at] !== OPEN) {
      if (!state && !isSpace(bytes[at]))
        throw new Error('The content is not XML, as GPX is; check the source\'s "format"');
      const next = state ? bytes.indexOf(OPEN, at) : at + 1;
      return { end: next < 0 ? bytes.length : next };
    }
    const tag = markupAt(bytes, at, last);
    if (!tag) return undefined;
    const { name, end } = tag;
    if (name === '') return { end };
    if (!state) {
      if (name === 'gpx') return { end, state: {} };
      throw new Error(`The content is XML but not GPX: its root element is <${name}>`);
    }
    if (tag.closes) {
      return name === 'gpx' && state.found === 'places' ? { end, message: { payload: '', fault: NO_TRACK } } : { end };
    }
    const { found } = state;
    if (name === 'trk') return { end, state: { found, inTrackHead: true } };
    if (name === 'trkseg') return { end, state: { found, track: state.track } };
    if (name === 'wpt') return { end, state: { found: found ?? 'places' }, passed: { waypoints: 1 } };
    if (name === 'rtept') return { end, state: { found: found ?? 'places' }, passed: { routePoints: 1 } };
    const isRead = name === 'trkpt' || (state.inTrackHead && (name === 'name' || name === 'extensions'));
    if (!isRead) return { end };
    const element = elementEnd(bytes, tag, last);
    return element && elementFrame(name, legibleText(bytes.subarray(at, element.end)), element, state);
  },
};

function elementFrame(name: string, xml: string, { end, isWhole }: ElementEnd, state: GpxState): Frame<GpxState> {
  if (name === 'extensions') return { end };
  if (name === 'name') return { end, state: { ...state, track: valuesIn(xml).get('name') } };
  const after: GpxState = { track: state.track, found: 'points' };
  if (!isWhole)
    return { end, state: after, message: { payload: xml, fault: 'The track point is cut short: it has no </trkpt>' } };
  const values = valuesIn(xml);
  if (values.get('fix') === 'none') return { end, state: after, passed: { voidFixes: 1 } };
  return { end, state: after, message: pointMessage(values, state.track, xml) };
}

function pointMessage(values: Map<string, string>, track: string | undefined, xml: string): RawMessage {
  const missing = ['lat', 'lon'].find((name) => !values.has(name));
  if (missing) return { payload: xml, fault: `The track point has no "${missing}"` };
  if (!values.has('time')) return { payload: xml, fault: 'The track point has no <time>, and a fix needs one' };
  const point = Object.fromEntries([...values].map(([name, text]) => [name, DECIMAL.test(text) ? Number(text) : text]));
  const { time, speed, course, bearing, heading, cog, name: _own, ...others } = point;
  // Phones write -1 for a speed or a course that they do not know.
  const known = (value: unknown): unknown => (typeof value === 'number' && value < 0 ? null : (value ?? null));
  const direction = course ?? bearing ?? heading ?? cog;
  return { payload: JSON.stringify({ time, name: track, ...others, speed: known(speed), course: known(direction) }) };
}

/** The root's attributes and the text of every element, by name without prefix. Extensions are thus flattened. */
function valuesIn(xml: string): Map<string, string> {
  const values = new Map<string, string>();
  const keep = (name: string, value: string): void => {
    const local = name.slice(name.indexOf(':') + 1);
    if (value.trim() !== '' && !values.has(local)) values.set(local, value.trim());
  };
  let text: string | undefined;
  const parser = new Parser(
    {
      onopentag(_name, attributes) {
        if (text === undefined) for (const [name, value] of Object.entries(attributes)) keep(name, value);
        text = '';
      },
      ontext(more) {
        text += more;
      },
      onclosetag(name) {
        keep(name, text ?? '');
        text = '';
      },
    },
    { xmlMode: true },
  );
  parser.end(xml);
  return values;
}

type ElementEnd = { end: number; isWhole: boolean };

function elementEnd(bytes: Buffer, opening: Markup, last: boolean): ElementEnd | undefined {
  if (opening.isEmpty) return { end: opening.end, isWhole: true };
  for (let at = bytes.indexOf(OPEN, opening.end); at >= 0; ) {
    const markup = markupAt(bytes, at, last);
    if (!markup) return undefined;
    if (markup.closes && markup.name === opening.name) return { end: markup.end, isWhole: true };
    if (STRUCTURE.has(markup.name)) return { end: at, isWhole: false };
    at = bytes.indexOf(OPEN, markup.end);
  }
  return last ? { end: bytes.length, isWhole: false } : undefined;
}

/** A tag that was torn off ends where the next one starts. */
function markupAt(bytes: Buffer, at: number, last: boolean): Markup | undefined {
  let end = at + 1;
  while (end < bytes.length && bytes[end] !== CLOSE && bytes[end] !== OPEN) end++;
  if (end === bytes.length && !last) return undefined;
  const head = bytes.toString('latin1', at, Math.min(end, at + 80));
  const closer = VERBATIM.find(([opener]) => head.startsWith(opener))?.[1];
  if (closer) {
    const found = bytes.indexOf(closer, at + 2);
    if (found < 0 && last) throw new Error(`A comment or CDATA section is not closed by ${closer}`);
    return found < 0 ? undefined : { end: found + closer.length, name: '' };
  }
  const [, slash, name] = TAG_NAME.exec(head) as RegExpExecArray;
  const isWhole = bytes[end] === CLOSE;
  return { end: isWhole ? end + 1 : end, name, closes: slash === '/', isEmpty: isWhole && bytes[end - 1] === SLASH };
}
