/**
 * Parses a query with PostgreSQL's own parser. That folds names to lower case and cuts them at 63 bytes, so each name is
 * given to it as a numbered stand-in, and put back in the tree. The tree's locations become offsets in the text.
 */

import type { Node, ScanToken, SelectStmt } from 'libpg-query';
import { messageOf } from '../../base/errors.js';
import { QueryError } from '../expression.js';

type Parser = typeof import('libpg-query');

interface Token extends Pick<ScanToken, 'tokenName' | 'keywordName'> {
  at: number;
  text: string;
  /** Set if it goes to the parser as a stand-in. */
  name?: string;
}

const LONGEST_QUERY = 100_000;
/** No name has this character. */
const STAND_IN = '\ue000';
/** PostgreSQL reserves these, but windows and trips have an `end`, and many a source is called `in`. */
const USUAL_NAMES = /^(end|in)$/;

const WHAT_TO_WRITE: [RegExp, string][] = [
  [/`/, 'Put a name in double quotes, not in backticks.'],
  [/[‘’“”]/, 'It has curly quotes; write straight ones.'],
  [/\bTABLE\s*\(|\bDESCRIPTOR\b/i, "Write a window as FROM TUMBLE(fixes, time, INTERVAL '1 minute')."],
  [/\bSYSTEM_TIME\b/i, 'Leave FOR SYSTEM_TIME out; a join always sees a table as it stood when the record came.'],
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
  const tokens = tokensOf(text, parser);
  if (tokens.length === 0) throw new QueryError('the query has nothing but comments', 0);
  const statements = parseRepairing(text, tokens, parser);
  const [first, second] = nameKeywords(tokens, statements, parser) ? parseTokens(tokens, parser) : statements;
  if (second)
    throw new QueryError(
      'a service has one query, but a second starts here',
      second.at,
      'Join them with UNION ALL, or make two services.',
    );
  if (first && 'SelectStmt' in first.node && !first.node.SelectStmt.intoClause) return first.node.SelectStmt;
  throw new QueryError(
    'a query must be a SELECT',
    tokens[0].at,
    'Sources, tables and sinks are declared in the workflow file.',
  );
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
    if (tokenName === 'IDENT') token.name = unquoted(token.text);
    if (tokenName === 'IDENT' && /^[‘’“”]/.test(token.text))
      throw new QueryError(`syntax error at ${token.text}`, at, hintFor(token.text));
    return tokenName.endsWith('COMMENT') ? [] : [token];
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
        ? (tokens[Number(value.slice(1))]?.name ?? value)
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
  for (;;) {
    try {
      return parseTokens(tokens, parser);
    } catch (error) {
      const { place, message } = error as TokenError;
      const [token, before] = [tokens[place], tokens[place - 1]];
      if (!token) throw new QueryError('the query ends too soon', text.trimEnd().length, hintFor(text));
      const isPath = token.tokenName === 'SCONST' && /^(from|join|,)$/i.test(before?.text);
      if (token.name === undefined && (isPath || USUAL_NAMES.test(token.text))) token.name = unquoted(token.text);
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
  if (before?.text === ',' && /^(from|where|group|having|order|\))$/i.test(text))
    return 'Take out the comma before it.';
  const reserved = [{ text, keywordName }, before].find(
    (token) => /^(RESERVED|TYPE_FUNC_NAME)/.test(token?.keywordName ?? '') && /^[a-z]+$/.test(token?.text ?? ''),
  );
  return reserved && `If ${reserved.text} is a name, put it in double quotes.`;
}

/** A keyword such as `Time` or `Value` is a name if a stand-in in its place gives the same tree. True if any was. */
function nameKeywords(tokens: Token[], statements: Statement[], parser: Parser): boolean {
  const folded = (tree: Statement[]): string => JSON.stringify(tree).toLowerCase();
  const expected = folded(statements);
  const names = tokens.filter((token, place) => {
    const { name, text, keywordName } = token;
    if (name !== undefined || keywordName === 'NO_KEYWORD' || text === text.toLowerCase()) return false;
    if (keywordName === 'RESERVED_KEYWORD' && !/^(as|\.)$/i.test(tokens[place - 1]?.text)) return false;
    try {
      return folded(parseTokens(tokens.with(place, { ...token, name: text }), parser)) === expected;
    } catch {
      return false;
    }
  });
  for (const token of names) token.name = token.text;
  return names.length > 0;
}

type NodeOf<Kind extends string> = Extract<Node, Record<Kind, unknown>>[Kind];
type Kinds<Each> = Each extends unknown ? keyof Each : never;

/** What the node holds, if it is of that kind. */
export function nodeOf<Kind extends Kinds<Node>>(kind: Kind, node: Node | undefined): NodeOf<Kind> | undefined {
  return (node as Record<Kind, NodeOf<Kind>> | undefined)?.[kind];
}

/** Every node of that kind within a part of the tree. */
export function nodesIn<Kind extends Kinds<Node>>(kind: Kind, tree: unknown): NodeOf<Kind>[] {
  if (typeof tree !== 'object' || tree === null) return [];
  return Object.entries(tree).flatMap(([key, part]) => [...(key === kind ? [part] : []), ...nodesIn(kind, part)]);
}

export const wordsOf = (nodes: Node[] = []): string[] => nodes.map((node) => nodeOf('String', node)?.sval ?? '*');

/** Where a part of the tree begins in the text. */
export function startOf(tree: unknown): number | undefined {
  if (typeof tree !== 'object' || tree === null) return undefined;
  const all = Object.entries(tree).flatMap(([key, part]) => (key === 'location' ? part : startOf(part)) ?? []);
  return all.length > 0 ? Math.min(...all) : undefined;
}

export function refuse(message: string, where: unknown, hint?: string): never {
  throw new QueryError(message, typeof where === 'number' ? where : startOf(where), hint);
}
