/** Tells the code that builds a pipeline from the code that its operators run for each value. */
import type { Source } from './source.js';
import { type Call, calleeOf, contains, type Fn, isCall, isFunction, type Node, nameOf } from './syntax.js';

const RXJS = /^rxjs(\/operators)?$/;
const CONTRAFLOW = /^contraflow$/;
/** Their functions build something once. */
const BUILDERS = /^(pipe|defer|named|connect|share|define\w+|param\w*|zoneIndex)$/;
const AWAITING = ['firstValueFrom', 'lastValueFrom', 'mapAsync', 'lookup'];
const FEEDING = ['next', 'error', 'complete', 'unsubscribe'];

export class Callbacks {
  /** Each function that an operator calls, with that operator's name. */
  readonly operators = new Map<Fn, string>();
  /** For each of those, the functions that one call of it may run, itself among them. */
  private readonly reaches = new Map<Fn, Fn[]>();
  private readonly byHand = new Map<Node, boolean>();

  constructor(private readonly source: Source) {
    for (const call of source.nodes.filter(isCall)) {
      const name = nameOf(call) === 'subscribe' ? 'subscribe' : this.operatorOf(call);
      if (!name || BUILDERS.test(name) || call.type === 'NewExpression') continue;
      const given = call.arguments.flatMap((argument) => this.functionsIn(argument));
      if (given.length === 0 || this.isByHand(call)) continue;
      if (name === 'subscribe' && !this.isInObservable(call)) continue;
      for (const fn of given) this.operators.set(fn, name);
    }
    for (const fn of this.operators.keys()) this.reaches.set(fn, this.reachOf(fn));
  }

  rxjsName(node: Node): string | undefined {
    return this.source.exportOf(node, RXJS);
  }

  operatorOf(call: Call): string | undefined {
    return this.rxjsName(calleeOf(call)) ?? this.source.exportOf(calleeOf(call), CONTRAFLOW);
  }

  /** The function given to `new Observable` or `Observable.create`. */
  subscribersOf(node: Node): Fn[] {
    if (!isCall(node) || node.arguments.length === 0) return [];
    const callee = calleeOf(node);
    const made = callee.type === 'MemberExpression' && nameOf(callee) === 'create' ? callee.object : callee;
    return this.rxjsName(made) === 'Observable' ? this.source.functionsOf(node.arguments[0]) : [];
  }

  /** The callbacks of which one call may run this code. */
  running(node: Node): Fn[] {
    return [...this.reaches].flatMap(([fn, reach]) => (reach.some((each) => contains(each, node)) ? fn : []));
  }

  /** Whether the value goes only to a subscription that the user makes and awaits, and so not into the pipeline. */
  isByHand(node: Node): boolean {
    const { byHand } = this;
    // A use within its own definition decides nothing.
    if (!byHand.has(node)) byHand.set(node, true).set(node, this.endsByHand(node));
    return byHand.get(node) as boolean;
  }

  private endsByHand(node: Node): boolean {
    const { source } = this;
    const ancestors = source.ancestorsOf(node);
    const awaits = (outer: Node): boolean =>
      isFunction(outer) ? outer.async : isCall(outer) && AWAITING.includes(this.operatorOf(outer) ?? '');
    if (ancestors.some(awaits) || FEEDING.includes(nameOf(ancestors[0]))) return true;
    for (const outer of ancestors) {
      if (isCall(outer) && ['subscribe', 'toPromise'].includes(nameOf(outer)) && !this.isInObservable(outer))
        return true;
      const holder = source.variableOf(holderIn(outer));
      if (holder && source.readsOf(holder).every((read) => this.isByHand(read))) return true;
    }
    return false;
  }

  private isInObservable(node: Node): boolean {
    return this.source.ancestorsOf(node).some((outer) => this.subscribersOf(outer).length > 0);
  }

  /** An operator takes its callbacks as arguments, or in an object of options. */
  private functionsIn(argument: Node): Fn[] {
    return this.source.originsOf(argument).flatMap((origin) => {
      if (origin.type !== 'ObjectExpression') return isFunction(origin) ? origin : [];
      return origin.properties.flatMap((each) => (each.type === 'Property' ? this.source.functionsOf(each.value) : []));
    });
  }

  private reachOf(callback: Fn): Fn[] {
    const { source } = this;
    const reach = new Set([callback]);
    for (const fn of reach) {
      for (const call of source.inside(fn).filter(isCall)) {
        const named = [calleeOf(call), ...call.arguments].flatMap((part) => source.functionsOf(part));
        for (const other of named) if (!contains(fn, other)) reach.add(other);
      }
    }
    return [...reach];
  }
}

/** The name by which later code gets at what this node holds. */
function holderIn(node: Node): Node | undefined {
  if (node.type === 'AssignmentExpression') return node.left;
  return node.type === 'VariableDeclarator' || node.type === 'FunctionDeclaration' ? (node.id ?? undefined) : undefined;
}
