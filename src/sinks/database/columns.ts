/** Finds the column of a field, and works out the columns that records call for. */

import { createHash } from 'node:crypto';
import type { Row } from '../../databases/database.js';
import { timeIn } from '../../formats/cells.js';
import { foldName } from '../../workflow/suggest.js';
import type { MadeKind } from './dialect.js';

/** In bytes. It is PostgreSQL's limit, and holds for SQLite too so that both make the same table. */
export const LONGEST_NAME = 63;
/** A feed that uses its data as field names must not run a table into the database's own limit. */
const MOST_COLUMNS = 250;
/** Every PostgreSQL table has these already. */
const SYSTEM_COLUMNS = ['xmin', 'xmax', 'cmin', 'cmax', 'ctid', 'tableoid'];

/** `distanceM` gives `distance_m`. */
export function columnNameOf(field: string): string {
  const name = Buffer.from(field)
    .toString()
    .replace(/(?<=[\p{Ll}\d])(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})|[\s\p{Cc}-]+/gu, '_')
    .toLowerCase();
  if (name === '' || SYSTEM_COLUMNS.includes(name)) return `${name}_`;
  if (Buffer.byteLength(name) <= LONGEST_NAME) return name;
  const digest = createHash('sha256').update(foldName(name)).digest('hex').slice(0, 8);
  const { read } = new TextEncoder().encodeInto(name, new Uint8Array(LONGEST_NAME - digest.length - 1));
  return `${name.slice(0, read)}_${digest}`;
}

/** Gives the index of a field's column, or -1. The nearest spelling wins. */
export function columnFinder(columns: { name: string }[]): (field: string) => number {
  const names = columns.map(({ name }) => name);
  const folded = names.map(foldName);
  const known = new Map<string, number>();
  return (field) => {
    let index = known.get(field);
    if (index === undefined) {
      const made = columnNameOf(field);
      const matches = [names.indexOf(field), names.indexOf(made), folded.indexOf(foldName(made))];
      index = matches.find((at) => at >= 0) ?? -1;
      known.set(field, index);
    }
    return index;
  };
}

export interface NewColumn {
  name: string;
  kind: MadeKind;
}

/**
 * The columns that these records need beside those that exist. A field gets none until it has a value that shows its
 * type. The commonest type wins, so that one faulty value does not decide it.
 */
export function newColumns(records: Row[], existing: { name: string }[]): NewColumn[] {
  const columnOf = columnFinder(existing);
  const wanted = new Map<string, { name: string; counts: Map<MadeKind, number> }>();
  const names = new Map<string, string>();
  for (const record of records) {
    for (const field in record) {
      const value = record[field];
      if (value === null || value === '' || columnOf(field) >= 0) continue;
      const name = names.get(field) ?? columnNameOf(field);
      names.set(field, name);
      const column = wanted.get(foldName(name)) ?? { name, counts: new Map() };
      wanted.set(foldName(name), column);
      const kind = kindOf(field, value);
      column.counts.set(kind, (column.counts.get(kind) ?? 0) + 1);
    }
  }
  return [...wanted.values()].slice(0, Math.max(0, MOST_COLUMNS - existing.length)).map(({ name, counts }) => {
    const [[kind]] = [...counts].sort(([a, many], [b, more]) => more - many || +(b === 'text') - +(a === 'text'));
    return { name, kind };
  });
}

function kindOf(field: string, value: unknown): MadeKind {
  if (timeIn(field, value) !== undefined) return 'time';
  if (typeof value === 'string') return 'text';
  return typeof value === 'number' ? 'number' : typeof value === 'boolean' ? 'boolean' : 'json';
}
