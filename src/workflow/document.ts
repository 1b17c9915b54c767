/**
 * Reads a workflow file into plain data, and remembers where each value was written.
 * Outside `params` every scalar stays text until the schema gives it a type, so that the password `007` keeps its
 * zeros and a port may come from the environment.
 */
import { isAlias, isMap, isNode, isScalar, isSeq, type Node, type Pair, type Scalar, type YAMLMap } from 'yaml';
import { ContraflowError, type Place, type Problem } from '../base/errors.js';
import type { Path, PathProblem } from './graph.js';
import { type Environment, interpolate } from './interpolate.js';
import { possibleSecrets, secretsAt } from './secrets.js';
import { parseSyntax, type Syntax } from './syntax.js';
import { unmask } from './text.js';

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
    if (typeof node.value !== 'string') {
      if (node.value === null) return null;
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
