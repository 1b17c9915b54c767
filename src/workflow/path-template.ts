/** The path of a file sink, which may hold fields, as in `archive/{date}/{vehicle}.ndjson`. */

import { literally, splitTemplate, templateProblem } from './topics.js';

/** The fields that come from the record's time, as ranges of its ISO 8601 form. */
export const TIME_PARTS = new Map<string, [number, number]>([
  ['date', [0, 10]],
  ['year', [0, 4]],
  ['month', [5, 7]],
  ['day', [8, 10]],
  ['hour', [11, 13]],
]);

/** What a filled field looks like. It never starts with a dot, so it is neither `..` nor a hidden file. */
const VALUE = '(?!\\.)[\\p{L}\\p{M}\\p{N} %._-]+';

const escaped = (text: string): string => text.replace(/[{}]/g, '{$&}');

/** Braces in the folder that the path starts from are no fields. */
export function absoluteTemplate(template: string, absolute: (path: string) => string): string {
  const masked = absolute(template.replaceAll('{', '\0(').replaceAll('}', '\0)'));
  return escaped(masked).replaceAll('\0(', '{').replaceAll('\0)', '}');
}

/**
 * The deepest `folder` that has no field, with its last separator, and the template of each file's `name` below it.
 * For a path with no fields, `name` is empty and `file` is that path.
 */
export function splitPath(template: string): { folder: string; name: string; file?: string } {
  const [start, ...rest] = splitTemplate(template);
  const folder = /^.*[/\\]/s.exec(start)?.[0] ?? '';
  if (rest.length === 0) return { folder, name: '', file: start };
  return { folder, name: template.slice(escaped(folder).length) };
}

/** Matches every path that the template can give. */
export function pathMatcher(template: string): RegExp {
  const parts = splitTemplate(template).map((part, index) => {
    if (index % 2 === 0) return literally(part);
    const range = TIME_PARTS.get(part);
    return range ? `(?:[\\d-]{${range[1] - range[0]}}|unknown)` : VALUE;
  });
  return new RegExp(`^${parts.join('')}$`, 'u');
}

export function pathTemplateProblem(template: string): string | undefined {
  const general = templateProblem(template);
  if (general) return `${general}, and a brace itself as {{} or {}}`;
  const parts = splitTemplate(template);
  if (parts.length > 1 && !/\.\w+$/.test(parts[parts.length - 1])) {
    return 'a path with fields must end in an extension, as in archive/{vehicle}.ndjson';
  }
  const fields = parts.filter((_, index) => index % 2 === 1);
  const at = fields.findIndex(
    (field, index) =>
      !TIME_PARTS.has(field) && index < fields.length - 1 && /^(?:[\dA-F%]|$)/.test(parts[2 * index + 2]),
  );
  return at < 0 ? undefined : `{${fields[at]}} could run into what follows it: put "/", "-" or "_" after it`;
}
