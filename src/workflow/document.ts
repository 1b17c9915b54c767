/**
 * Reads a workflow file into plain data, fills in environment variables, and remembers where each value was written.
 *
 * Outside `params` every scalar stays text until the schema gives it a type, so that the password `007` keeps its
 * zeros and a port may come from the environment.
 */

import {
  type Document,
  isAlias,
  isMap,
  isNode,
  isScalar,
  isSeq,
  LineCounter,
  type Node,
  type Pair,
  parseDocument,
  type Scalar,
  type YAMLError,
  type YAMLMap,
} from 'yaml';
import { ContraflowError, type Place, type Problem } from '../base/errors.js';
import { isConnectorSection } from './connectors.js';
import type { Path, PathProblem } from './graph.js';
import { isInOwnSetting, possibleSecrets, secretsAt, type Variable } from './secrets.js';
import { didYouMean } from './suggest.js';

const MAX_VALUES = 200_000;
const MAX_DEPTH = 64;

export class WorkflowDocument {
  readonly data: unknown;
  /** Faults of keys, which leave their values fit to be checked. */
  readonly problems: PathProblem[] = [];
  /** Values that could not be read; anything more said about them would be noise. */
  readonly unreadable: PathProblem[] = [];
  /** Found while reading, which alone knows what came from the environment. */
  readonly secrets: string[] = [];
  readonly variables: string[] = [];
  /** What only a connector's traits can tell more of. */
  private readonly connectorValues: {
    path: Path;
    text: string;
    values: Variable[];
    plain: boolean;
    parsed?: unknown;
  }[] = [];
  private readonly offsets = new Map<string, number>();
  private readonly syntax: Syntax;
  private readonly env: Environment;
  private values = 0;
  readonly placed = ({ path, ...problem }: PathProblem): Problem => ({ place: this.placeOf(path), ...problem });

  constructor(text: string, file: string, env: Environment) {
    this.syntax = parseSyntax(text, file);
    this.env = env;
    this.data = this.read(this.syntax.document.contents, []);
  }

  /** Where the key or list item at `path` was written; if it was not, the nearest one around it. */
  placeOf(path: Path): Place {
    const offset = this.offsets.get(path.join('\0'));
    if (offset === undefined && path.length > 0) return this.placeOf(path.slice(0, -1));
    return this.syntax.placeAt(offset ?? 0);
  }

  /** Where the character at `offset` of the text at `path` was written. Only spaces, quotes and escapes differ. */
  placeWithin(path: Path, text: string, offset: number): Place {
    const { source, placeAt } = this.syntax;
    const key = this.offsets.get(path.join('\0')) ?? 0;
    let at = key + (/^[^:]*:(\s*[|>].*)?/.exec(source.slice(key))?.[0].length ?? 0);
    for (const character of text.slice(0, offset + 1).replace(/\s/g, '')) {
      const found = source.indexOf(character, at);
      // A variable or an alias has put other text there.
      if (found < 0 || source.slice(at, found).trim().length > 2) return this.placeOf(path);
      at = found + character.length;
    }
    return placeAt(at - 1);
  }

  /**
   * Call it once each of the user's own connectors has its traits. It finds the secrets that connectors declare, and
   * reads the settings of a user's own as params are read.
   */
  applyTraits(): void {
    const valueAt = (path: Path): unknown => path.reduce((outer, step) => Object(outer)[step], this.data);
    for (const { path, text, values, plain, parsed } of this.connectorValues) {
      const node = valueAt(path.slice(0, 2));
      const secrets = secretsAt(path, text, values, node);
      this.secrets.push(...secrets);
      if (!isInOwnSetting(path, node)) continue;
      this.variables.push(...possibleSecrets(path, values));
      // A password of digits stays text.
      if (!plain || secrets.length > 0) continue;
      // A free-form setting is sent on as JSON, so `True` and `1e3` mean what YAML says.
      const value = Object(node).traits ? typed(text) : (parsed ?? typed(text));
      Reflect.set(Object(valueAt(path.slice(0, -1))), path[path.length - 1], value);
    }
  }

  private read(written: unknown, path: Path): unknown {
    const node = this.follow(written, path, path.length);
    if (isScalar(node)) return this.readScalar(node, path);
    const child = (step: string | number, start: unknown, value: unknown): unknown => {
      if (isNode(start) && start.range) this.offsets.set([...path, step].join('\0'), start.range[0]);
      return this.read(value, [...path, step]);
    };
    if (isSeq(node)) return node.items.map((item, index) => child(index, item, item));
    if (!isMap(node)) return null;
    const pairs = [...this.pairsOf(node, path, 0)].filter(([key]) => path.length > 0 || !/^(x-|\$schema$)/.test(key));
    return Object.fromEntries(pairs.map(([key, pair]) => [key, child(key, pair.key, pair.value)]));
  }

  private follow(node: unknown, path: Path, depth: number): unknown {
    if (++this.values > MAX_VALUES || depth > MAX_DEPTH) {
      const hint = 'Does an alias (*name) stand inside its own anchor (&name)?';
      const problem = { message: 'the workflow is too large or too deeply nested', place: this.placeOf(path), hint };
      throw new ContraflowError('WORKFLOW_INVALID', problem);
    }
    if (!isAlias(node)) return node;
    const target = node.resolve(this.syntax.document);
    if (!target) {
      // An unquoted password that starts with "*".
      this.secrets.push(...secretsAt(path, node.source));
      const hint = `Define &${node.source} further up, or put the value in quotes.`;
      this.unreadable.push({ path, place: this.at(node), message: `no anchor is named "${node.source}"`, hint });
    }
    return target;
  }

  private pairsOf(map: YAMLMap, path: Path, depth: number): Map<string, Pair> {
    const pairs = new Map<string, Pair>();
    const own = new Map<string, Place>();
    for (const pair of map.items) {
      const key = unmask(isScalar(pair.key) ? (pair.key.source ?? '') : String(pair.key));
      const place = isNode(pair.key) ? this.at(pair.key) : this.placeOf(path);
      if (key === '<<') {
        for (const [name, merged] of this.mergedPairs(pair.value, path, place, depth + 1)) {
          if (!pairs.has(name)) pairs.set(name, merged);
        }
      } else if (own.has(key)) {
        const hint = `The first is on line ${own.get(key)?.line}; rename or remove one.`;
        this.problems.push({ path: [...path, key], place, message: `"${key}" is written twice`, hint });
      } else {
        own.set(key, place);
        pairs.set(key, pair);
      }
    }
    return pairs;
  }

  private mergedPairs(written: unknown, path: Path, place: Place, depth: number): [string, Pair][] {
    const node = this.follow(written, path, depth);
    if (isSeq(node)) return node.items.flatMap((item) => this.mergedPairs(item, path, place, depth + 1));
    if (isMap(node)) return [...this.pairsOf(node, path, depth)];
    if (node) this.problems.push({ path, place, message: '"<<" merges only maps', hint: 'Write <<: *anchor' });
    return [];
  }

  private readScalar(node: Scalar, path: Path): unknown {
    const depth = path[0] === 'services' ? 2 : path[0] === 'scheduling' ? 1 : -1;
    const inParams = path[depth] === 'params' && path.length > depth + 1;
    const inConnector = isConnectorSection(path[0]) && path.length > 2;
    if (typeof node.value !== 'string') {
      if (node.value === null) return null;
      if (inConnector)
        this.connectorValues.push({ path, text: node.source ?? '', values: [], plain: true, parsed: node.value });
      if (!inParams) return node.source;
      if (typeof node.value === 'number' && !Number.isFinite(node.value)) {
        // A spec is stored as JSON, which has no infinities.
        this.unreadable.push({ path, message: `a parameter cannot be ${node.source}`, hint: 'Use a finite number.' });
      }
      return node.value;
    }
    const written = unmask(node.value);
    const place = this.at(node);
    const plain = node.type === 'PLAIN';
    if (plain && written.startsWith('{')) {
      const message = 'a value that starts with "{" needs quotes, or YAML reads it as a map';
      this.unreadable.push({ path, place, message, hint: `Write "${written}"` });
    }
    const { text, values, problems } = interpolate(written, this.env);
    this.secrets.push(...secretsAt(path, text, values));
    if (inConnector) this.connectorValues.push({ path, text, values, plain });
    if (inParams) this.variables.push(...possibleSecrets(path, values));
    if (text.includes('\ufffd')) {
      problems.push({ message: 'this value holds bytes that are not UTF-8', hint: 'Save the file as UTF-8.' });
    }
    this.unreadable.push(...problems.map((problem) => ({ ...problem, path, place })));
    return inParams && plain && text !== written ? typed(text) : text;
  }

  private at(node: Node): Place {
    return this.syntax.placeAt(node.range?.[0] ?? 0);
  }
}

/** An unquoted variable in `params` is a number or a boolean if it reads as one. Leading zeros mark an id. */
function typed(text: string): unknown {
  if (text === 'true' || text === 'false') return text === 'true';
  return /^-?(0|[1-9]\d{0,14})(\.\d+)?$/.test(text) ? Number(text) : text;
}

interface Syntax {
  source: string;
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
function parseSyntax(text: string, file: string): Syntax {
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
  return { document, source: text, placeAt };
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

// Unicode reserves these code points for a program's own use, so no real text holds them.
const SYNTAX = '{},[]';
const MASKS = '\ufdd0\ufdd1\ufdd2\ufdd3\ufdd4';

/**
 * Hides braces that YAML would take for a map: those of a variable, so that one can stand inside `{ ... }` or `[ ... ]`,
 * and those that open a topic, so that the missing quotes are reported along with every other problem.
 * Every character keeps its line and column.
 */
function mask(text: string): string {
  const hide = (part: string): string => part.replace(/[{},[\]]/g, (char) => MASKS[SYNTAX.indexOf(char)]);
  const lines = text.replace(/^\ufeff/, '').replace(/\r\n?/g, '\n');
  // Text copied from a web page has no-break spaces in its indents and after its keys.
  const spaced = lines.replace(/^[ \u00a0-]*(?:[\w-]+:[ \u00a0]+)?/gm, (start) => start.replaceAll('\u00a0', ' '));
  return withoutJsonComments(spaced)
    .replace(/\$\{\w+(?::-[^{}\n"']*)?\}/g, hide)
    .replace(/(?<=^ *topic: +)\{\w+\}|(?<=^ *- +)\{\w+\}(?=\/)/gm, hide);
}

/** Editors allow comments in JSON settings. One starts after a space or punctuation, which the `//` of a URL does not. */
function withoutJsonComments(text: string): string {
  if (!/^\s*(?:\{\s*(?:"|\/[/*])|\/[/*])/.test(text)) return text;
  return text.replace(
    /"(?:[^"\\\n]|\\.)*"|(?<=^|[\s,"{}[\]]|\d|true|false|null)(?:\/\/.*|\/\*[\s\S]*?\*\/)/g,
    (part) => (part[0] === '"' ? part : part.replace(/./g, ' ')),
  );
}

function unmask(text: string): string {
  return text.replace(/[\ufdd0-\ufdd4]/g, (char) => SYNTAX[MASKS.indexOf(char)]);
}

export type Environment = Record<string, string | undefined>;

interface Interpolated {
  text: string;
  /** What the variables held, and what only looks like a variable: either may be part of a secret. */
  values: Variable[];
  problems: Problem[];
}

/** Fills in environment variables. What a variable holds is taken as it is, and not searched for further variables. */
function interpolate(text: string, env: Environment): Interpolated {
  const values: Variable[] = [];
  const problems: Problem[] = [];
  const filled = text.replace(/\$\$\{|\$\{([^{}]*(?:\{[^{}]*\}[^{}]*)*)\}|\$\{/g, (whole, inside?: string) => {
    if (whole === '$${') return '${';
    const [, name, fallback] = /^([A-Za-z_]\w*)(?::-(.*))?$/s.exec(inside ?? '') ?? [];
    if (name === undefined) {
      const hint = `Write \${NAME} or \${NAME:-default}; for a literal "\${", write "$\${".`;
      problems.push({ message: `"${whole}" is not a reference to an environment variable`, hint });
      values.push({ name: '', value: whole });
      return whole;
    }
    const value = Object.hasOwn(env, name) ? env[name] : undefined;
    if (fallback !== undefined && !value) {
      const nested = interpolate(fallback, env);
      problems.push(...nested.problems);
      values.push(...nested.values);
      return nested.text;
    }
    if (value) values.push({ name, value });
    if (value !== undefined) return value;
    const defined = Object.keys(env).filter((key) => env[key] !== undefined);
    const hint = didYouMean(name, defined) ?? `Set it, or give a default: \${${name}:-value}`;
    problems.push({ message: `the environment variable ${name} is not set`, hint });
    return whole;
  });
  return { text: filled, values, problems };
}
