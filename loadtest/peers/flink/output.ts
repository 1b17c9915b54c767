/** Either engine's output is a folder: Contraflow's holds one file, and Flink's one for each checkpoint. */
import { mkdtempSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';

export const outputFolder = (parent: string): string => mkdtempSync(join(parent, 'out-'));

/** The committed lines, in the order written. Flink hides a file behind a dot until it is committed. */
export function committedLines(folder: string): string[] {
  return readdirSync(folder)
    .filter((name) => !name.startsWith('.'))
    .sort((a, b) => a.localeCompare(b, 'en', { numeric: true }))
    .flatMap((name) => readFileSync(join(folder, name), 'utf8').split('\n').slice(0, -1));
}

/** Committed or not. It reads too low while a file is being renamed. */
export function bytesWritten(folder: string): number {
  const sizeOf = (name: string): number => statSync(join(folder, name), { throwIfNoEntry: false })?.size ?? 0;
  return readdirSync(folder).reduce((sum, name) => sum + sizeOf(name), 0);
}
