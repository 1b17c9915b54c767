/**
 * Parses a query with PostgreSQL's own parser. That folds names to lower case and cuts them at 63 bytes, so each name is
 * given to it as a numbered stand-in, and put back in the tree. The tree's locations become offsets in the text.
 */

import type { Node, ScanToken, SelectStmt } from 'libpg-query';
import { messageOf } from '../../base/errors.js';
import { QueryError } from '../expression.js';
import { refuseIgnored } from './ignored.js';
import { nodeOf, refuse } from './tree.js';

type Parser = typeof import('libpg-query');

interface Token extends Pick<ScanToken, 'tokenName' | 'keywordName'> {
  at: number;
  text: string;
  /** Set if it goes to the parser as a stand-in. */
  name?: string;
}

const LONGEST_QUERY = 100_000;
/** The parser, the planner and the evaluator all recurse. */
const MOST_NESTING = 500;
/** Each costs a parse of the whole query. */
const MOST_REPAIRS = 100;
/** No name or text begins with these characters. */
const STAND_IN = '\ue000\uf8ff\ue000';
/** PostgreSQL reserves these, but windows and trips have an `end`, and many a source is called `in`. */
const USUAL_NAMES = /^([Ee]nd|[Ii]n)$/;

/** These are not the record's names, so they may be written in capitals, as keywords are. */
const BOUND = /^window_(start|end)$/i;

const WHAT_TO_WRITE: [RegExp, string][] = [
  [/`/, 'Put a name in double quotes, not in backticks.'],
  [/[‘’“”]/, 'It has curly quotes; write straight ones.'],
  [/\bTABLE\s*\(|\bDESCRIPTOR\b/i, "Write a window as FROM TUMBLE(fixes, time, INTERVAL '1 minute')."],
  [/\bSYSTEM_TIME\b/i, 'Leave FOR SYSTEM_TIME out; a join always sees a table as it stood when the record came.'],
  [/\*\s*(EXCEPT\s*\(|EXCLUDE\b|REPLACE\s*\()/i, 'Name the columns that you want.'],
  [/\bQUALIFY\b/i, 'Put the query in a subquery, and filter that with WHERE.'],
  [/\bIGNORE\s+NULLS\b/i, 'Write last(x) FILTER (WHERE x IS NOT NULL) OVER (…).'],
  [
    /\b(FROM|JOIN|(TUMBLE|HOP|SESSION)\s*\()\s*\w+-\w/i,
    'Put a name that has a hyphen in double quotes, as in "my-source".',
  ],
  [/\bINTERVAL\s+\d/i, "Put the length in single quotes, as in INTERVAL '1 minute'."],
];

export async function parseQuery(text: string): Promise<SelectStmt> {
  if (text.length > LONGEST_QUERY)
    throw new QueryError('the query is longer than 100,000 characters', 0, 'Put long lists in a table.');
  if (text.includes('\0')) throw new QueryError('the query holds a NUL character', text.indexOf('\0'));
  if (text.trim() === '') throw new QueryError('the query is empty', 0);
  const parser = await import('libpg-query');
  await parser.loadModule();
  const tokens = withTryCasts(tokensOf(text, parser));
  if (tokens.length === 0) throw new QueryError('the query has nothing but comments', 0);
  refuseDeepNesting(tokens);
  const statements = parseRepairing(text, tokens, parser);
  const [first, second] = nameKeywords(tokens, statements, parser) ? parseTokens(tokens, parser) : statements;
  if (second)
    throw new QueryError(
      'a service has one query, but a second starts here',
      second.at,
      'Join them with UNION ALL, or make two services.',
    );
  const statement =
    nodeOf('SelectStmt', first?.node) ??
    refuse('a query must be a SELECT', tokens[0].at, 'Sources, tables and sinks are declared in the workflow file.');
  refuseIgnored(statement);
  return statement;
}

/** Each bracket, operator or join makes the tree a level deeper. The items of a list do not. */
function refuseDeepNesting(tokens: Token[]): void {
  const outer: number[] = [];
  let [base, depth, joins] = [0, 0, 0];
  for (const { text, at, keywordName, tokenName } of tokens) {
    if (/^(\(|\[|case)$/i.test(text)) {
      outer.push(base, ++depth);
      base = depth;
    } else if (/^(\)|]|end)$/i.test(text) && outer.length > 0) [base, depth] = outer.splice(-2);
    else if (/^(,|and|or|when|then)$/i.test(text)) depth = base;
    else if (/^(join|union|intersect|except)$/i.test(text)) joins++;
    else if (
      keywordName === 'NO_KEYWORD' ? !/IDENT|CONST/.test(tokenName) : /^(not|is\w*|notnull|at|collate)$/i.test(text)
    )
      depth++;
    if (depth + joins > MOST_NESTING) refuse('the query is nested too deeply', at, 'Split it into two services.');
  }
}

function tokensOf(given: string, parser: Parser): Token[] {
  // Text that is pasted from a page or a document has such spaces. Only those outside quotes are changed.
  const text = given.replace(/'[^']*'|"[^"]*"|--.*|[\u00a0\u2007\u202f\u200b\ufeff]/g, (found) =>
    found.length > 1 ? found : ' ',
  );
  const bytes = Buffer.from(text);
  let scanned: ScanToken[];
  try {
    scanned = parser.scanSync(text).tokens;
  } catch (cause) {
    // Only the parser says where.
    try {
      parser.parseSync(text);
    } catch (error) {
      const at = parser.hasSqlDetails(error) ? error.sqlDetails?.cursorPosition : 0;
      throw new QueryError(
        messageOf(error).replace(/ at or near .*/s, ''),
        [...text].slice(0, at).join('').length,
        hintFor(text),
      );
    }
    throw new QueryError(messageOf(cause), 0);
  }
  let [at, end] = [0, 0];
  return scanned.flatMap(({ start, end: stop, tokenName, keywordName }) => {
    at += bytes.toString('utf8', end, start).length;
    end = start;
    const token: Token = { at, text: bytes.toString('utf8', start, stop), tokenName, keywordName };
    if (tokenName === 'IDENT') token.name = BOUND.test(token.text) ? token.text.toLowerCase() : unquoted(token.text);
    if (tokenName === 'IDENT' && /^[‘’“”]/.test(token.text))
      throw new QueryError(`syntax error at ${token.text}`, at, hintFor(token.text));
    return tokenName.endsWith('COMMENT') ? [] : [token];
  });
}

/** PostgreSQL has no TRY_CAST, so it is given `try_cast(CAST(…))`. */
function withTryCasts(tokens: Token[]): Token[] {
  const closing: boolean[] = [];
  const isTry = (place: number): boolean => /^try_cast$/i.test(tokens[place]?.text) && tokens[place + 1]?.text === '(';
  return tokens.flatMap((token, place) => {
    if (token.text === ')') return closing.pop() ? [token, token] : token;
    if (token.text !== '(') return token;
    closing.push(isTry(place - 1));
    return isTry(place - 1) ? [token, { ...token, text: 'cast' }, token] : token;
  });
}

function unquoted(text: string): string {
  const [quote] = text;
  return quote === '"' || quote === "'" ? text.slice(1, -1).replaceAll(quote + quote, quote) : text;
}

const hintFor = (text: string): string | undefined => WHAT_TO_WRITE.find(([sign]) => sign.test(text))?.[1];

interface Statement {
  node: Node;
  at: number;
}

class TokenError extends Error {
  constructor(
    message: string,
    /** The length of the list at the end of the input. */
    readonly place: number,
  ) {
    super(message);
  }
}

function parseTokens(tokens: Token[], parser: Parser): Statement[] {
  const words = tokens.map(({ text, name }, place) => (name === undefined ? text : `"${STAND_IN}${place}"`));
  const placesBy = (sizeOf: (word: string) => number): Map<number, number> => {
    const places = new Map<number, number>();
    let offset = 0;
    for (const [place, word] of words.entries()) {
      places.set(offset, place);
      offset += sizeOf(word) + 1;
    }
    return places;
  };
  try {
    const places = placesBy(Buffer.byteLength);
    const restore = (key: string, value: unknown): unknown => {
      if (key.endsWith('location')) return tokens[places.get(value as number) ?? -1]?.at;
      return typeof value === 'string' && value.startsWith(STAND_IN)
        ? (tokens[Number(value.slice(STAND_IN.length))]?.name ?? value)
        : value;
    };
    const { stmts = [] } = JSON.parse(JSON.stringify(parser.parseSync(words.join(' '))), restore) as ReturnType<
      Parser['parseSync']
    >;
    return stmts.map(({ stmt, stmt_location: at = 0 }) => ({ node: stmt as Node, at }));
  } catch (error) {
    const position = parser.hasSqlDetails(error) ? error.sqlDetails?.cursorPosition : undefined;
    throw new TokenError(messageOf(error), placesBy((word) => [...word].length).get(position ?? 0) ?? tokens.length);
  }
}

/** Where the grammar wants a name, a file's path in single quotes is taken as one, and so are `USUAL_NAMES`. */
function parseRepairing(text: string, tokens: Token[], parser: Parser): Statement[] {
  for (let repairs = 0; ; repairs++) {
    try {
      return parseTokens(tokens, parser);
    } catch (error) {
      const { place, message } = error as TokenError;
      const [token, before] = [tokens[place], tokens[place - 1]];
      if (!token) throw new QueryError('the query ends too soon', text.trimEnd().length, hintFor(text));
      const isPath = token.tokenName === 'SCONST' && /^(from|join|,)$/i.test(before?.text);
      const isName = isPath || USUAL_NAMES.test(token.text);
      if (isName && token.name === undefined && repairs < MOST_REPAIRS) token.name = unquoted(token.text);
      else
        throw new QueryError(
          message.replace(/at or near .*/s, `at ${token.text.slice(0, 40)}`),
          token.at,
          hintFor(text) ?? tokenHint(token, before),
        );
    }
  }
}

function tokenHint({ text, keywordName }: Token, before: Token | undefined): string | undefined {
  const isAfterComma = before?.text === ',' && /^(from|where|group|having|order|\))$/i.test(text);
  const reserved = [{ text, keywordName }, before].find(
    (token) => /^(RESERVED|TYPE_FUNC_NAME)/.test(token?.keywordName ?? '') && /^[A-Z]?[a-z]+$/.test(token?.text ?? ''),
  );
  const hints = [
    isAfterComma && 'Take out the comma before it.',
    reserved && `If ${reserved.text} is a name, put it in double quotes.`,
  ];
  return hints.filter(Boolean).join(' ') || undefined;
}

/** A keyword such as `Time` or `Value` is a name if a stand-in in its place gives the same tree. True if any was. */
function nameKeywords(tokens: Token[], statements: Statement[], parser: Parser): boolean {
  const folded = (tree: Statement[]): string => JSON.stringify(tree).toLowerCase();
  const [written, expected] = [JSON.stringify(statements), folded(statements)];
  const names = tokens.filter((token, place) => {
    const { name, text, keywordName } = token;
    if (name !== undefined || keywordName === 'NO_KEYWORD' || text === text.toLowerCase()) return false;
    // Each try costs a parse, so those that cannot be names, and types and functions in capitals, are passed over.
    const [before, after] = [tokens[place - 1], tokens[place + 1]];
    if (!written.includes(`:"${text.toLowerCase()}"`) || before?.text === '::' || after?.tokenName === 'SCONST')
      return false;
    if (after?.text === '(' && text === text.toUpperCase() && before?.text.toLowerCase() !== 'with') return false;
    try {
      return folded(parseTokens(tokens.with(place, { ...token, name: text }), parser)) === expected;
    } catch {
      return false;
    }
  });
  for (const token of names) token.name = token.text;
  return names.length > 0;
}
