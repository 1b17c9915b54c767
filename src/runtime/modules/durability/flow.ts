/** Follows a value forwards, to learn whether it decides what a callback returns or emits. */
import type { Callbacks } from './callbacks.js';
import type { Source, Variable } from './source.js';
import {
  ADDING,
  type Call,
  calleeOf,
  contains,
  type Fn,
  isCall,
  isFunction,
  type Node,
  nameOf,
  receiverOf,
  rootOf,
  testOf,
} from './syntax.js';

/** How sure a finding is. Of two steps in a row the lesser counts, and of two ways the greater. */
export const Certainty = { no: 0, maybe: 1, sure: 2 } as const;
const { no, maybe, sure } = Certainty;

const RESULT_UNUSED = ['tap', 'finalize', 'subscribe'];
const EMITTING = ['next', 'emit'];
const PURE = /^(Math|JSON|Object|Array|String|Number|Boolean|Date|Map|Set|Promise|structuredClone)$/;
const LOGGING = /^(log|debug|info|warn|error|trace)$/;

export class Flow {
  private readonly seen = new Set<Node | Variable>();

  constructor(
    private readonly source: Source,
    private readonly callbacks: Callbacks,
  ) {}

  ofVariable(variable: Variable | undefined): number {
    if (!variable || this.seen.has(variable)) return no;
    this.seen.add(variable);
    return this.best(this.source.readsOf(variable), (read) => this.of(read));
  }

  private of(node: Node): number {
    const parent = this.source.parentOf(node);
    if (!parent || this.seen.has(node)) return no;
    this.seen.add(node);
    if (isFunction(parent)) return parent.body === node ? this.ofResult(parent) : no;
    if (isCall(parent)) return parent.callee === node ? this.of(parent) : this.ofArgument(parent, node);
    if (testOf(parent) === node && parent.type !== 'ConditionalExpression') return this.ofBranch(parent);
    switch (parent.type) {
      case 'ReturnStatement':
        return this.ofResult(this.source.functionOf(parent));
      case 'VariableDeclarator':
        return this.ofTarget(parent.id);
      case 'AssignmentExpression':
        return Math.max(parent.right === node ? this.ofTarget(parent.left) : no, this.of(parent));
      case 'ForOfStatement':
      case 'ForInStatement':
        return this.ofTarget(parent.left);
      case 'SequenceExpression':
        return parent.expressions.at(-1) === node ? this.of(parent) : no;
      case 'UnaryExpression':
        return parent.operator === 'void' ? no : this.of(parent);
      default:
        return parent.type.endsWith('Statement') ? no : this.of(parent);
    }
  }

  private ofTarget(target: Node): number {
    return this.best(this.source.boundBy(rootOf(target)), (variable) => this.ofVariable(variable));
  }

  private ofResult(fn: Fn | undefined): number {
    if (!fn) return no;
    const operator = this.callbacks.operators.get(fn);
    if (operator) return RESULT_UNUSED.includes(operator) ? no : sure;
    // As in `fixes.map((fix) => ...)`, a function that is written as an argument gives to that call.
    const parent = this.source.parentOf(fn);
    const calls = isCall(parent) ? [parent] : this.source.callsOf(fn);
    return this.callbacks.running(fn).length > 0 ? this.best(calls, (call) => this.of(call)) : no;
  }

  private ofArgument(call: Call, argument: Node): number {
    const { source, callbacks } = this;
    const receiver = receiverOf(call);
    const isPure = PURE.test(nameOf(rootOf(calleeOf(call)))) || callbacks.operatorOf(call) !== undefined;
    if (isPure) return this.of(call);
    if (this.emits(call)) return sure;
    const params = source
      .functionsOf(calleeOf(call))
      .flatMap(({ params }) => params[call.arguments.indexOf(argument as never)] ?? []);
    if (params.length > 0) return this.best(params, (param) => this.ofTarget(param));
    if (LOGGING.test(nameOf(call))) return no;
    const stored = receiver && ADDING.includes(nameOf(call)) ? this.ofLocal(receiver, call) : no;
    // An unknown function may only log it, or send it as the id of a request.
    return Math.max(stored, Math.min(maybe, this.of(call)));
  }

  /** A test matters if what it chooses between does. */
  private ofBranch(branch: Node): number {
    const { source } = this;
    const fn = source.functionOf(branch);
    if (!fn) return no;
    const own = source.inside(branch).filter((node) => !contains(testOf(branch) as Node, node));
    const returns = own.filter((node) => node.type === 'ReturnStatement' && source.functionOf(node) === fn);
    const skipped = returns.length > 0 ? source.inside(fn).filter(({ start }) => start >= branch.end) : [];
    const results = new Set(source.resultsOf(fn).map((result) => source.textOf(result)));
    const chosen = returns.length > 0 && results.size > 1 ? this.ofResult(fn) : no;
    const effects = this.best([...own, ...skipped], (node) => {
      if (node.type === 'AssignmentExpression') return this.ofLocal(node.left, branch);
      if (!isCall(node)) return no;
      const receiver = ADDING.includes(nameOf(node)) && receiverOf(node);
      return this.emits(node) ? sure : receiver ? this.ofLocal(receiver, branch) : no;
    });
    return Math.max(chosen, effects);
  }

  /** A variable that outlives the call is judged on its own. */
  private ofLocal(target: Node, beside: Node): number {
    const { source } = this;
    const [variable, fn] = [source.variableOf(rootOf(target)), source.functionOf(beside)];
    return variable && fn && contains(fn, source.declarationOf(variable)) ? this.ofVariable(variable) : no;
  }

  /** The subscriber of a hand-made operator and the context of `keyedProcess` are both parameters. */
  private emits(call: Call): boolean {
    const isOnParameter = this.source.variableOf(receiverOf(call))?.defs[0].type === 'Parameter';
    return isOnParameter && EMITTING.includes(nameOf(call)) && this.callbacks.running(call).length > 0;
  }

  private best<T>(ways: T[], follow: (way: T) => number): number {
    return ways.reduce<number>((most, way) => (most === sure ? most : Math.max(most, follow(way))), no);
  }
}
