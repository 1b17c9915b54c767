/** How the fleet services choose among their tables, and tell of rows that they cannot use. */

import type { Table, Tables } from 'contraflow';
import type { Report } from './follow-vehicle.js';

/** The table that `zoneTable` names, or else the only one that has no other use. */
export function zoneTableIn(tables: Tables, zoneTable: string | undefined, taken?: string): Table | undefined {
  if (zoneTable !== undefined) return tables[zoneTable];
  const names = Object.keys(tables).filter((name) => name !== taken);
  if (names.length > 1) {
    throw new TypeError(`it has the tables ${names.join(', ')}; name the one with the zones in the param "zoneTable"`);
  }
  return names.length === 1 ? tables[names[0]] : undefined;
}

export function warnOfRows(table: Table, faults: readonly string[], report: Pick<Report<never>, 'warn'>): void {
  if (faults.length === 0) return;
  const rows = faults.length === 1 ? 'a row is' : `${faults.length} rows are`;
  report.warn(`in the table "${table.name}", ${rows} left out: ${faults[0]}`);
}
