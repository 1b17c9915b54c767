import { isRecord } from './field-reader.js';
import type { Path } from './graph.js';

export interface FileParam {
  /** The map that holds the key `$file`. */
  holder: Record<string, unknown>;
  /** From the service, so it starts with `params`. */
  path: Path;
}

/** Every `{ $file: PATH }` in a service's params, at any depth. */
export function fileParams(value: unknown, path: Path = ['params']): FileParam[] {
  if (Array.isArray(value)) return value.flatMap((item, index) => fileParams(item, [...path, index]));
  if (!isRecord(value)) return [];
  if (Object.hasOwn(value, '$file')) return [{ holder: value, path }];
  return Object.entries(value).flatMap(([key, item]) => fileParams(item, [...path, key]));
}
