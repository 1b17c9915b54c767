import { type Document, LineCounter, parseDocument, type YAMLError } from 'yaml';
import { ContraflowError, type Place, type Problem } from '../base/errors.js';
import { mask, unmask } from './text.js';

export interface Syntax {
  document: Document;
  placeAt(offset: number): Place;
}

const QUOTE_HINT = 'Put the value in quotes: YAML gives braces, ": ", " #" and a leading "@" or "*" a meaning.';
const INDENT_HINT = 'Check that the keys of one map start in the same column, and that a space follows each colon.';
const HINTS: Partial<Record<YAMLError['code'], string>> = {
  BAD_INDENT: `${INDENT_HINT} Is a bracket left open?`,
  BLOCK_AS_IMPLICIT_KEY: `${INDENT_HINT} A value that holds ": " needs quotes.`,
  MULTILINE_IMPLICIT_KEY: INDENT_HINT,
  BAD_SCALAR_START: QUOTE_HINT,
  BAD_DQ_ESCAPE: 'Inside double quotes a backslash is written twice; a path may use "/" on every system.',
};

/** Parses YAML, of which JSON is a part. Nothing else can be trusted after a syntax error, so those are thrown. */
export function parseSyntax(text: string, file: string): Syntax {
  const source = mask(text);
  const lineCounter = new LineCounter();
  const document = parseDocument(source, { lineCounter, prettyErrors: false, uniqueKeys: false });
  const placeAt = (offset: number): Place => {
    const { line, col } = lineCounter.linePos(offset);
    return { file, line, column: col };
  };
  const lines = source.split('\n');
  const firstOnLine = new Map<number, Problem>();
  for (const error of [...document.errors, ...document.warnings.filter(({ code }) => code === 'TAG_RESOLVE_FAILED')]) {
    const place = placeAt(error.pos[0]);
    const line = place.line ?? 1;
    if (!firstOnLine.has(line)) firstOnLine.set(line, { place, ...explain(error, lines[line - 1] ?? '') });
  }
  const problems = [...firstOnLine].sort(([a], [b]) => a - b).map(([, problem]) => problem);
  // One slip upsets the lines after it.
  if (problems.length > 0) throw new ContraflowError('WORKFLOW_INVALID', problems.slice(0, 3));
  return { document, placeAt };
}

function explain({ code, message }: YAMLError, line: string): Problem {
  if (code === 'MULTIPLE_DOCS') {
    return { message: 'a second document starts here', hint: 'Give each workflow a file of its own.' };
  }
  if (code === 'TAB_AS_INDENT') return { message: 'a tab cannot indent a line', hint: 'Indent with spaces.' };
  const needsQuotes = code === 'TAG_RESOLVE_FAILED' || /\{\w+\}/.test(line);
  const hint = needsQuotes ? QUOTE_HINT : (HINTS[code] ?? 'Check the quotes, brackets, commas and indentation here.');
  // The parser quotes the value after a colon, and an unquoted password is a common cause.
  const cause = message.replace(/(?<=tag|characters|stream): .*|(?<=^The )!\S* (?=tag)/s, '');
  return { message: `bad syntax: ${unmask(cause)}`, hint };
}
