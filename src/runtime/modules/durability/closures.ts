/**
 * Finds variables that carry something from one value to the next. A cache or a connection does so too, but a restart
 * makes the same one again, so each write is judged by where its value comes from.
 */
import type { Callbacks } from './callbacks.js';
import { Certainty, Flow } from './flow.js';
import type { Source, Variable } from './source.js';
import {
  calleeOf,
  contains,
  type Fn,
  isCall,
  isCollection,
  isConstant,
  isFunction,
  type Node,
  nameOf,
  receiverOf,
  rootOf,
  testOf,
} from './syntax.js';
import { alternativesOf, isMethod, type Write, writeAt } from './writes.js';

const { no, maybe, sure } = Certainty;
const LAZY = ['??=', '||='];
const COUNTING = /^(\+\+|[-+*/%^&|]=|\*\*=|<<=|>>>?=)$/;

/** All that a value is worked out from. */
interface Inputs {
  /** The parts of parameters, such as `fix.vehicle`. */
  paths: string[];
  /** A function makes it, which may be a look-up or may open a connection. */
  isMade: boolean;
  readsItself: boolean;
}

export class ClosureVariable {
  private readonly declaration: Node;
  private readonly writes: Write[];

  constructor(
    private readonly source: Source,
    private readonly callbacks: Callbacks,
    private readonly variable: Variable,
    writes: Write[],
  ) {
    this.declaration = source.declarationOf(variable);
    this.writes = [...writes, ...this.methodWrites()].filter((write) => this.outlives(write) && this.alters(write));
  }

  /** How sure it is that the variable changes the output, and the write that shows it. `waits` is the bundle's hint. */
  judge(waits: boolean): { certainty: number; at: Node } | undefined {
    const { source, callbacks, variable, declaration } = this;
    const [worst] = this.writes
      .map((write) => ({ certainty: this.remembers(write), at: write.node }))
      .sort((a, b) => b.certainty - a.certainty);
    if (!worst?.certainty) return undefined;
    // One that a callback declares lasts as long as its inner subscription, which may end within the record.
    const isShared = callbacks.running(declaration).length === 0;
    const lasts = isShared || (waits && this.spansRecords(worst.at)) ? sure : waits ? maybe : no;
    const flows = new Flow(source, callbacks).ofVariable(variable);
    return { ...worst, certainty: Math.min(worst.certainty, lasts, this.isReadBeforeSet(), flows) };
  }

  /** Whether the code is in a pipe on a group, a window or an interval. A trial cannot show that: each record rebuilds it. */
  private spansRecords(node: Node): boolean {
    const { source, callbacks } = this;
    const declaring = source.functionOf(this.declaration) as Fn;
    return source.ancestorsOf(node).some((outer) => {
      const piped = isCall(outer) && nameOf(outer) === 'pipe' && contains(declaring, outer) && receiverOf(outer);
      if (!piped) return false;
      if (isCall(piped)) return callbacks.operatorOf(piped) === 'interval';
      const definition = source.variableOf(piped)?.defs[0];
      return definition?.type === 'Parameter' && callbacks.operators.has(definition.node as Fn);
    });
  }

  private outlives({ node }: Write): boolean {
    const declaring = this.callbacks.running(this.declaration);
    return this.callbacks.running(node).some((callback) => !declaring.includes(callback));
  }

  /** A client's `set` or `push` goes to a server. */
  private alters(write: Write): boolean {
    if (!isMethod(write)) return true;
    const isMember = write.isIndirect || write.target.type !== 'MemberExpression' || write.target.computed;
    return this.source.originsOf(isMember ? this.declaration : write.target).some(isCollection);
  }

  /** Calls of the methods of a user's own object that change `this`, and of a generator's `next`. */
  private methodWrites(): Write[] {
    const { source } = this;
    const changesThis = (node: Node): boolean => {
      const write = writeAt(source, node);
      return write !== undefined && !LAZY.includes(write.how) && rootOf(write.target).type === 'ThisExpression';
    };
    const isGenerated = (origin: Node): boolean =>
      isCall(origin) && source.functionsOf(calleeOf(origin)).some(({ generator }) => generator);
    return source.readsOf(this.variable).flatMap((target) => {
      const node = source.ancestorsOf(target)[1];
      if (!isCall(node) || receiverOf(node) !== target) return [];
      if (nameOf(node) === 'next' && source.originsOf(target).some(isGenerated)) return { node, target, how: '++' };
      return source.functionsOf(calleeOf(node)).some((fn) => !fn.async && source.inside(fn).some(changesThis))
        ? { node, target, how: 'this' }
        : [];
    });
  }

  private remembers(write: Write): number {
    const { how, key, value, isIndirect } = write;
    if (how === 'this') return maybe;
    if (COUNTING.test(how)) return sure;
    // Emptying shows nothing, since caches are emptied too.
    if (!value || this.isEmpty(value)) return ['shift', 'pop'].includes(how) && this.writes.length === 1 ? maybe : no;
    const [from, by] = [this.inputsOf(value), key && this.inputsOf(key)];
    if (from.readsItself) return sure;
    if (from.paths.length === 0 && !by?.paths.length) return isConstant(value) ? this.ofFlag(write) : no;
    if (isIndirect) return from.isMade ? maybe : sure;
    if (!this.isOnMiss(write)) return sure;
    const followsFromKey = from.paths.every((path) => by?.paths.some((part) => `${path}.`.startsWith(`${part}.`)));
    if (followsFromKey && (from.isMade || from.paths.length > 0)) return no;
    return from.isMade ? maybe : sure;
  }

  /** In a helper or beside an `await`, a flag more often says that something has been opened. */
  private ofFlag({ node }: Write): number {
    const fn = this.source.functionOf(node);
    return fn && !fn.async && this.callbacks.operators.has(fn) ? sure : maybe;
  }

  private isEmpty(value: Node): boolean {
    return /^(void 0|undefined|null|0|\[\]|\{\}|new (Map|Set)\(\))$/.test(this.source.textOf(value));
  }

  /** Whether a test may spare the write, as it does when a cache has the value. */
  private isOnMiss({ node, how }: Write): boolean {
    const { source } = this;
    // A write in `.then(...)` is spared by a test in the function around it.
    const isInline = (fn: Fn): boolean => !this.callbacks.operators.has(fn) && isCall(source.parentOf(fn));
    const fn = source.ancestorsOf(node).find((outer) => isFunction(outer) && !isInline(outer)) ?? node;
    const spares = (other: Node): boolean => {
      if (other.type === 'LogicalExpression')
        return other.start < node.end && this.isItself(other.left) && this.inputsOf(other.right).isMade;
      if (!testOf(other) || other.start > node.start) return false;
      return contains(other, node) || source.inside(other).some(({ type }) => type === 'ReturnStatement');
    };
    return LAZY.includes(how) || source.inside(fn).some(spares);
  }

  /** A variable that each call sets before anything reads it is only room to work in. */
  private isReadBeforeSet(): number {
    const { source, variable } = this;
    const [{ node, how, key, value, isIndirect }] = this.writes;
    const fn = source.functionOf(node);
    const statement = source.parentOf(node) as Node;
    const isAlways =
      statement === fn || (statement.type === 'ExpressionStatement' && source.parentOf(statement) === fn?.body);
    const replaces = how === 'clear' || (how === '=' && (!key || isConstant(key)));
    if (!fn || !isAlways || !replaces || isIndirect || (value && this.inputsOf(value).readsItself)) return sure;
    const reads = source.readsOf(variable).filter((read) => this.callbacks.running(read).length > 0);
    if (reads.some((read) => contains(fn, read) && read.start < node.start)) return sure;
    if (reads.every((read) => contains(fn, read))) return no;
    const isEarlier = (read: Node): boolean =>
      read.start < node.start && this.callbacks.operators.has(source.functionOf(read) as Fn);
    return reads.some(isEarlier) ? sure : maybe;
  }

  private isItself(node: Node): boolean {
    return this.source.variableOf(rootOf(node)) === this.variable;
  }

  private inputsOf(value: Node): Inputs {
    const { source, callbacks } = this;
    const inputs: Inputs = { paths: [], isMade: false, readsItself: false };
    const seen = new Set<Variable>();
    // `cache.get(key) ?? make(key)` puts back what was there, which is no new use of it.
    const follow = (expression: Node, isWhole: boolean): void => {
      for (const part of isWhole ? alternativesOf(expression) : [expression]) {
        if (isWhole && this.isItself(part)) continue;
        for (const node of source.inside(part)) {
          inputs.isMade ||= isCall(node) && !this.isItself(node) && !isCollection(node);
          const variable = source.variableOf(node);
          inputs.readsItself ||= variable === this.variable;
          if (!variable || variable === this.variable) continue;
          const declaration = source.declarationOf(variable);
          if (callbacks.running(declaration).length === 0 || contains(part, declaration)) continue;
          const given = variable.defs[0].type === 'Parameter' ? this.givenTo(declaration) : source.valuesOf(variable);
          if (!given) inputs.paths.push(this.pathFrom(node));
          else if (!seen.has(variable) && seen.add(variable))
            for (const earlier of given) follow(earlier, isWhole && node === part);
        }
      }
    };
    follow(value, true);
    return inputs;
  }

  /** The parameter of `rows.forEach((row) => ...)` or of `load().then((rows) => ...)` comes from what precedes it. */
  private givenTo(parameter: Node): Node[] | undefined {
    const fn = this.source.functionOf(parameter);
    const call = fn && !this.callbacks.operators.has(fn) ? this.source.parentOf(fn) : undefined;
    return isCall(call) ? [calleeOf(call)] : undefined;
  }

  private pathFrom(node: Node): string {
    const [parent, outer] = this.source.ancestorsOf(node);
    const isField = parent.type === 'MemberExpression' && nameOf(parent) && !(isCall(outer) && outer.callee === parent);
    return isField ? this.pathFrom(parent) : this.source.textOf(node).replaceAll('?.', '.');
  }
}
