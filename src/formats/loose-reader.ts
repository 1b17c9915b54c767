import { fieldReader } from '../workflow/field-reader.js';

const folded = new Map<string, string>();
const MOST_NAMES_REMEMBERED = 1000;
const LONGEST_NAME_REMEMBERED = 200;

/** What is left of a name when letter case, spaces, hyphens and underscores do not count. */
export function foldName(name: string): string {
  let result = folded.get(name);
  if (result === undefined) {
    if (folded.size >= MOST_NAMES_REMEMBERED) folded.clear();
    result = name
      .normalize('NFKC')
      .toLowerCase()
      .replace(/[\s_-]/g, '');
    if (name.length <= LONGEST_NAME_REMEMBERED) folded.set(name, result);
  }
  return result;
}

/** Reads a name or dotted path as it is written, or else as `foldName` sees it. */
export function looseReader(path: string): (record: unknown) => unknown {
  const readExact = fieldReader(path);
  const wanted = foldName(path);
  return (record) => {
    const value = readExact(record);
    return value === undefined ? findFolded(record, wanted) : value;
  };
}

function findFolded(record: unknown, wanted: string): unknown {
  if (typeof record !== 'object' || record === null) return undefined;
  const fields = record as Record<string, unknown>;
  for (const key of Object.keys(fields)) {
    const name = foldName(key);
    if (name === wanted) return fields[key];
    if (wanted[name.length] !== '.' || !wanted.startsWith(name)) continue;
    const value = findFolded(fields[key], wanted.slice(name.length + 1));
    if (value !== undefined) return value;
  }
  return undefined;
}
