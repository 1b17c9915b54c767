/** Reads numbers as spreadsheets write them. A mark that may be either decimal or thousands is never guessed. */
import { pathsOf, typeOf } from '../../workflow/feeds.js';
import type { FieldMap } from '../../workflow/spec.js';
import { foldName } from '../../workflow/suggest.js';

export type DecimalMark = '.' | ',';

/** What is known of one column's numbers. */
export interface NumberStyle {
  /** Shown by the column's own values, or set by the user. The other mark then groups thousands. */
  certain?: DecimalMark;
  /** Shown by the rest of the file. That is enough to read a fraction, but not to multiply by a thousand. */
  likely?: DecimalMark;
  /** Some of the column's first values have a fraction. */
  hasFractions?: boolean;
  /** A value such as `1,5` is a list. */
  commaIsText?: boolean;
}

export const AMBIGUOUS = Symbol('ambiguous');

// No leading zero or plus and no bare exponent, so that ids such as 007, +358401234 and 12E3 stay text.
const PLAIN = /^-?(?:0|[1-9]\d*)(?:\.\d+(?:[eE][+-]?\d{1,2})?|[eE][+-]\d{1,2})?$/;
const NUMERAL = /^[-+\u2212]?[.,]?\d[\d.,'’ \u00a0\u202f]*(?:[eE][+-]?\d{1,2})?$/;
const EITHER = /^[-+\u2212]?[1-9]\d{0,2}([.,])\d{3}$/;
const FRACTION = /^(0?|[1-9]\d*|[1-9]\d{0,2}([.,'’ \u00a0\u202f])\d{3}(?:\2\d{3})*)(?!\2\d)([.,])(\d+(?:[eE].+)?)$/;
const UNGROUPED_FRACTION = /^(0?|[1-9]\d*)()([.,])(\d+(?:[eE].+)?)$/;
const GROUPED = /^[1-9]\d{0,2}([.,'’ \u00a0\u202f])\d{3}(?:\1\d{3})*$/;

function fractionOf(digits: string): { whole: string; mark: DecimalMark; rest: string } | undefined {
  const match = UNGROUPED_FRACTION.exec(digits) ?? FRACTION.exec(digits);
  return match
    ? { whole: match[1].replace(/\D/g, '') || '0', mark: match[3] as DecimalMark, rest: match[4] }
    : undefined;
}

const unsigned = (cell: string): string => cell.replace(/^[-+\u2212]/, '');

/** The decimal mark, if the cell can be read in one way only. */
function markShownBy(cell: string): DecimalMark | undefined {
  return NUMERAL.test(cell) && !EITHER.test(cell) ? fractionOf(unsigned(cell))?.mark : undefined;
}

export function isNumeral(cell: string): boolean {
  return NUMERAL.test(cell);
}

/** The cell as a JSON number, or `undefined` if it is text. */
export function numberJson(cell: string, style: NumberStyle): string | undefined | typeof AMBIGUOUS {
  if (PLAIN.test(cell) && ((style.certain ?? style.likely) === '.' || !EITHER.test(cell))) return unlessLongId(cell);
  if (!NUMERAL.test(cell)) return undefined;
  const sign = cell[0] === '-' || cell[0] === '\u2212' ? '-' : '';
  const digits = unsigned(cell);
  const either = EITHER.exec(cell)?.[1];
  if (either) {
    if (either === (style.certain ?? style.likely)) return sign + digits.replace(',', '.');
    return style.certain ? sign + digits.replace(either, '') : AMBIGUOUS;
  }
  const fraction = fractionOf(digits);
  if (fraction) {
    return fraction.mark === ',' && style.commaIsText ? undefined : `${sign}${fraction.whole}.${fraction.rest}`;
  }
  if (cell[0] === '+') return undefined;
  if (PLAIN.test(sign + digits)) return unlessLongId(sign + digits);
  return groupsThousands(digits, style) ? unlessLongId(sign + digits.replace(/\D/g, '')) : undefined;
}

/** Phone numbers, lists and IP addresses come in groups of three too. */
function groupsThousands(digits: string, { certain }: NumberStyle): boolean {
  const mark = GROUPED.exec(digits)?.[1];
  if (mark === undefined) return false;
  if (mark === '.') return certain === ',' && digits.split('.').length !== 4;
  if (mark === ',') return certain === '.';
  return mark !== ' ' || certain !== undefined;
}

function unlessLongId(text: string): string | undefined {
  return text.length > 15 && /^-?\d+$/.test(text) && !Number.isSafeInteger(Number(text)) ? undefined : text;
}

/** For each column, whether `fields` maps it as text and not also as a number. Its cells are then no numbers at all. */
export function textColumns(fields: FieldMap | undefined, columns: string[]): boolean[] {
  return columns.map((column) => {
    const types = Object.entries(fields ?? {})
      .filter(([, field]) => pathsOf(field).some((path) => foldName(path) === foldName(column)))
      .map(([name, field]) => typeOf(name, field));
    return types.includes('text') && !types.includes('number');
  });
}

/** Each column's style, from the first rows of data. */
export function numberStyles(rows: string[][], width: number, delimiter: string, set?: DecimalMark): NumberStyle[] {
  const shown = Array.from({ length: width }, (_, column) =>
    rows.flatMap((row) => markShownBy(row[column] ?? '') ?? []),
  );
  const inFile = shown.flat();
  // Semicolons are the sign of a locale with decimal commas, so there a point proves nothing by itself.
  const usual = delimiter === ';' ? undefined : '.';
  const likely = inFile.length === 0 ? usual : (unanimous(inFile) ?? usual);
  const commaIsText = set ? set === '.' : delimiter === ',' && inFile.includes('.');
  return shown.map((marks) => {
    const own = unanimous(marks);
    const certain = own === ',' && commaIsText ? set : (own ?? set);
    return { certain, likely, commaIsText, hasFractions: marks.length > 0 };
  });
}

function unanimous(marks: DecimalMark[]): DecimalMark | undefined {
  return marks.every((mark) => mark === marks[0]) ? marks[0] : undefined;
}
