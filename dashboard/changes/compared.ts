/** Two versions' records, as a person compares them: in pairs, field by field, and with times as times. */
import type { ReplayedRecord } from '../../src/runtime/public/handles.js';
import { moment, shortened } from '../format.js';

/** A record of one version, or the same record of both. */
export interface Compared {
  old?: ReplayedRecord;
  new?: ReplayedRecord;
}

export interface Field {
  name: string;
  text: string;
  /** Set if the running version gives something else. */
  was?: string;
}

const YEAR_MS = 366 * 86_400_000;
const LONGEST_VALUE = 300;

/** By path, such as `sensors.cargo`. */
function leavesOf(value: unknown, path = ''): [string, unknown][] {
  const entries = value && typeof value === 'object' && !Array.isArray(value) ? Object.entries(value) : [];
  if (entries.length === 0) return [[path || 'value', value]];
  return entries.flatMap(([name, inner]) => leavesOf(inner, path ? `${path}.${name}` : name));
}

/** Records are the same one if they are of one type, are about one thing, and have the same time, or else the same start. */
const LIKENESSES = ['time', 'start'].map((when) => ({ time, value }: ReplayedRecord): string | undefined => {
  const { type, vehicle, key, start } = Object(value) as Record<string, unknown>;
  const at = when === 'time' ? time : start;
  return at === undefined ? undefined : JSON.stringify([type, vehicle, key, at]);
});

/** A record is paired only if neither version has another like it. */
export function paired(olds: ReplayedRecord[], news: ReplayedRecord[]): Compared[] {
  const partners = new Map<ReplayedRecord, ReplayedRecord>();
  const unpaired = (): ReplayedRecord[] => olds.filter((old) => ![...partners.values()].includes(old));
  for (const likeness of LIKENESSES) {
    const sides = [unpaired(), news.filter((record) => !partners.has(record))];
    for (const record of sides[1].filter(likeness)) {
      const [old, rivals] = sides.map((side) => side.filter((other) => likeness(other) === likeness(record)));
      if (old.length === 1 && rivals.length === 1) partners.set(record, old[0]);
    }
  }
  return [...news.map((record) => ({ old: partners.get(record), new: record })), ...unpaired().map((old) => ({ old }))];
}

/** A number near the record's own time is a time. `exact` is for two values that would otherwise look alike. */
function textOf(value: unknown, near: number, exact = false): string {
  if (value === undefined) return 'none';
  if (typeof value === 'number' && value > YEAR_MS && Math.abs(value - near) < YEAR_MS) {
    return moment(value) + (exact ? `.${String(Math.floor(value % 1000)).padStart(3, '0')}` : '');
  }
  if (exact) return JSON.stringify(value);
  if (typeof value === 'number' && !Number.isInteger(value)) return String(Number(value.toPrecision(7)));
  return shortened(typeof value === 'string' && value !== '' ? value : JSON.stringify(value), LONGEST_VALUE);
}

export function fieldsOf(compared: Compared): Field[] {
  const { time, value } = (compared.new ?? compared.old) as ReplayedRecord;
  const [before, after] = [compared.old ? compared.old.value : value, value].map((it) => new Map(leavesOf(it)));
  return [...new Set([...after.keys(), ...before.keys()])].map((name) => {
    const [old, now] = [before.get(name), after.get(name)];
    if (JSON.stringify(old) === JSON.stringify(now)) return { name, text: textOf(now, time) };
    const exact = textOf(old, time) === textOf(now, time);
    return { name, text: textOf(now, time, exact), was: textOf(old, time, exact) };
  });
}
