/** Reads PostgreSQL's values as plain data. A type that is not listed here stays text. */

import type { CustomTypesConfig } from 'pg';
import { exactInteger, parseExactJson } from '../formats/json.js';
import { finiteOrText } from './database.js';

type Parser = (text: string) => unknown;

const TEXT_ARRAY = 1009;
const TIMESTAMPTZ = 1184;
/** A double holds every decimal of this many digits. */
const EXACT_DIGITS = 15;

export function plainTypes(library: { getTypeParser(oid: number): Parser }): CustomTypesConfig {
  const [readList, readDate] = [library.getTypeParser(TEXT_ARRAY), library.getTypeParser(TIMESTAMPTZ)];
  const instant: Parser = (text) => {
    const date = readDate(text);
    return date instanceof Date ? date.getTime() : text;
  };
  const float: Parser = (text) => finiteOrText(Number(text));
  // The ids of a type and of its array, which are the same on every server.
  const types: [number, number, Parser][] = [
    [16, 1000, (text) => text === 't'],
    [21, 1005, Number],
    [23, 1007, Number],
    [20, 1016, exactInteger],
    [700, 1021, float],
    [701, 1022, float],
    [1700, 1231, exactDecimal],
    [114, 199, parseExactJson],
    [3802, 3807, parseExactJson],
    [TIMESTAMPTZ, 1185, instant],
    // A timestamp with no zone is UTC, wherever this process runs.
    [1114, 1115, (text) => instant(text.replace(/:[\d.]+(?= BC$|$)/, '$&+00'))],
    [25, TEXT_ARRAY, String],
    [1042, 1014, String],
    [1043, 1015, String],
    [1082, 1182, String],
    [1083, 1183, String],
    [2950, 2951, String],
  ];
  const parsers = new Map<number, Parser>();
  for (const [id, arrayId, parse] of types) {
    const each = (item: unknown): unknown =>
      Array.isArray(item) ? item.map(each) : item === null ? null : parse(item as string);
    parsers.set(id, parse).set(arrayId, (text) => each(readList(text)));
  }
  return { getTypeParser: (id: number) => parsers.get(id) ?? String };
}

function exactDecimal(text: string): number | string {
  const number = Number(text);
  const digitsOf = (decimal: string): string => decimal.replace(/e.*|\D/g, '').replace(/^0+|0+$/g, '');
  const digits = digitsOf(text);
  const fits = digits.length <= EXACT_DIGITS || digits === digitsOf(String(number));
  return fits && Math.abs(number) <= Number.MAX_SAFE_INTEGER ? number : text;
}
