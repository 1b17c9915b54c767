/** Reads fields out of records, whose shape is not known in advance. */

/** Reads a dotted path such as `position.time`. A key that itself holds the dots is found too, and comes first. */
export function fieldReader(path: string): (record: unknown) => unknown {
  const splits = [...path.matchAll(/\./g)].map(({ index }) => ({
    key: path.slice(0, index),
    rest: path.slice(index + 1),
    read: undefined as ((record: unknown) => unknown) | undefined,
  }));
  return (record) => {
    if (typeof record !== 'object' || record === null) return undefined;
    const fields = record as Record<string, unknown>;
    if (Object.hasOwn(fields, path)) return fields[path];
    for (const split of splits) {
      if (!Object.hasOwn(fields, split.key)) continue;
      split.read ??= fieldReader(split.rest);
      const value = split.read(fields[split.key]);
      if (value !== undefined) return value;
    }
    return undefined;
  };
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export function isPlainRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && Object.getPrototypeOf(value) === Object.prototype;
}

/** Says what a record holds, for an error about a field that it lacks. */
export function describeFields(record: unknown): string {
  if (Array.isArray(record)) return 'it is a list';
  if (typeof record !== 'object' || record === null) return `it is ${record === null ? 'null' : `a ${typeof record}`}`;
  const names = Object.keys(record);
  if (names.length === 0) return 'it has no fields';
  return `its fields are ${names.slice(0, 12).join(', ').slice(0, 300)}${names.length > 12 ? ', …' : ''}`;
}
