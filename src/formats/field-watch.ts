/** A misspelt optional field, or a time that nothing maps, would be missed without a word, so records are watched. */

import { isFiniteSource } from '../workflow/connectors.js';
import { pathsOf, usesArrivalTime } from '../workflow/feeds.js';
import { isRecord } from '../workflow/field-reader.js';
import type { FieldMap, SourceSpec } from '../workflow/spec.js';
import { didYouMean, foldName } from '../workflow/suggest.js';
import type { DecodeOutput, FieldCensus, UnseenField } from './codec.js';
import { nmeaAdvice } from './framer.js';
import { looseReader } from './values.js';

/** Names are gathered from the first so many records, and then from one in so many. */
const SAMPLE = 100;
const MOST_NAMES = 500;
const LONGEST_NAME = 100;
const DEEPEST = 6;
/** Lists are mostly data, but a path may pick a first item, as in `coordinates.0`. */
const ITEMS_OF_A_LIST = 3;
const NAMES_LISTED = 10;
const TIME_NAME = /^(?:gps|fix|device|event|utc|local)?(?:time|timestamp|date|datetime|ts|tst|recordedat)(?:utc|ms)?$/;
/** A duration or a counter may be called `time` too. */
const TIME_VALUE = /\d[-/.]\d+[-/.]\d|\d:\d\d|^\d{8}/;

export interface Wanted {
  /** What a source maps it to. Left out: a query reads it. */
  name?: string;
  path: string;
  read(record: unknown): unknown;
}

export class FieldWatch {
  private wanted: Wanted[];
  private readonly mapped: Set<string>;
  /** The paths that records have had, and that nothing maps. */
  private readonly others = new Set<string>();
  private unseen: UnseenField[] | undefined;
  private records = 0;
  private reported = 0;

  constructor(wanted: Wanted[]) {
    this.wanted = wanted;
    // A query's names keep their letter case, so another spelling is worth suggesting.
    this.mapped = new Set(wanted.flatMap(({ name, path }) => (name === undefined ? [] : foldName(path))));
  }

  static ofMap(map: FieldMap): FieldWatch {
    const wanted = Object.entries(map).flatMap(([name, field]) =>
      pathsOf(field).map((path) => ({ name, path, read: looseReader(path) })),
    );
    return new FieldWatch(wanted);
  }

  /** It has seen every field, so the names of the others no longer matter. */
  get isSatisfied(): boolean {
    return this.wanted.length === 0;
  }

  /** Once every field has been seen, it only counts. A field that holds null has been seen: its name is right. */
  see(record: unknown): void {
    this.records++;
    if (this.wanted.length === 0) return;
    if (this.wanted.some(({ read }) => read(record) !== undefined)) {
      this.wanted = this.wanted.filter(({ read }) => read(record) === undefined);
      this.unseen = undefined;
    }
    if (this.records <= SAMPLE || this.records % SAMPLE === 0) this.gather(record, '', 1);
  }

  /** Undefined if no record has come since the last call. */
  census(): FieldCensus | undefined {
    const records = this.records - this.reported;
    if (records === 0) return undefined;
    this.reported = this.records;
    this.unseen ??= this.wanted.map((field) => unseenField(field, [...this.others]));
    return { records, unseen: this.unseen };
  }

  private gather(holder: unknown, prefix: string, depth: number): void {
    const fields = Array.isArray(holder) ? holder.slice(0, ITEMS_OF_A_LIST) : holder;
    if (!holdsFields(fields) || depth > DEEPEST) return;
    for (const [key, value] of Object.entries(fields)) {
      const path = prefix + key;
      if (this.others.size >= MOST_NAMES) return;
      if (path.length > LONGEST_NAME || this.others.has(path) || this.mapped.has(foldName(path))) continue;
      if (holdsFields(value)) this.gather(value, `${path}.`, depth + 1);
      else {
        this.others.add(path);
        this.unseen = undefined;
      }
    }
  }
}

/** Looks at a file's first records for a setting that its source lacks. */
export function fileAdviser(spec: SourceSpec): ((record: unknown, output: DecodeOutput) => void) | undefined {
  if (!isFiniteSource(spec) || spec.format === 'capture') return undefined;
  const isUntimed = usesArrivalTime(spec);
  const mapped = Object.values(spec.fields ?? {})
    .flatMap(pathsOf)
    .map(foldName);
  let left = SAMPLE;
  return (record, output) => {
    if (left === 0) return;
    left--;
    const advice = typeof record === 'string' ? nmeaAdvice(record) : undefined;
    if (advice) output.warn?.(advice);
    if (!isUntimed || !isRecord(record)) return;
    const names = Object.keys(record).filter((key) => {
      const [name, value] = [foldName(key), record[key]];
      return TIME_NAME.test(name) && !mapped.includes(name) && typeof value !== 'object' && TIME_VALUE.test(`${value}`);
    });
    if (names.length === 0) return;
    const date = names.find((name) => /date$/i.test(name));
    const clock = names.find((name) => /time$/i.test(name) && /^\d\d?:/.test(`${record[name]}`));
    const setting = date && clock ? `[${date}, ${clock}]` : (names.find((name) => name !== date) ?? date);
    const message = `The source has no time, so each record gets the moment at which it is read. To use the file's own, set time: ${setting}`;
    output.warn?.(message, 'no time');
  };
}

function holdsFields(value: unknown): value is object {
  return Array.isArray(value) || (isRecord(value) && !ArrayBuffer.isView(value) && !(value instanceof Date));
}

function unseenField({ name, path }: Wanted, others: string[]): UnseenField {
  const suggestion = didYouMean(path, others) ?? akin(path, others) ?? akin(name ?? path, others);
  const listed = `${others.slice(0, NAMES_LISTED).join(', ')}${others.length > NAMES_LISTED ? ', …' : ''}`;
  const advice =
    suggestion ??
    (others.length > 0
      ? `The fields ${name ? 'that nothing maps ' : ''}are ${listed}.${name ? '' : ' Text goes in single quotes.'}`
      : '');
  const message =
    `No record has had "${path}", which ${name ? `is mapped to ${name}` : 'the query reads'}. ${advice}`.trimEnd();
  return { path, message, suggests: suggestion !== undefined };
}

const leafOf = (path: string): string => foldName(path.slice(path.lastIndexOf('.') + 1));

/** The same name in another place, or a longer or shorter form of it, such as `speedKmh` or `spd` for `speed`. */
function akin(path: string, others: string[]): string | undefined {
  const leaf = leafOf(path);
  const gap = (other: string): number => Math.abs(leafOf(other).length - leaf.length);
  const [nearest] = others
    .filter(
      (other) =>
        abbreviates(leaf, leafOf(other)) || abbreviates(leafOf(other), leaf) || didYouMean(leaf, [leafOf(other)]),
    )
    .sort((a, b) => gap(a) - gap(b));
  return nearest && `Did you mean "${nearest}"?`;
}

function abbreviates(short: string, long: string): boolean {
  if (short.length < 3) return false;
  return long.startsWith(short) || long.endsWith(short) || long.replace(/\B[aeiou]/g, '') === short;
}
