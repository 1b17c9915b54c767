/** Reads a service's own files for what cannot be made durable. It is loaded on demand, along with its parser. */
import type { Problem } from '../../../base/errors.js';
import type { Bundle } from '../bundle.js';
import { codeHints } from '../code-hints.js';
import { Callbacks } from './callbacks.js';
import { ClosureVariable } from './closures.js';
import { Certainty } from './flow.js';
import { Source, type Variable } from './source.js';
import { calleeOf, contains, type Fn, isCall, isCollection, isFunction, type Node, nameOf } from './syntax.js';
import { isMethod, type Write, writesIn } from './writes.js';

export interface Durability {
  refusals: Problem[];
  warnings: Problem[];
  /** The variables among the warnings, each as it is refused if a trial shows that it changes the output. */
  suspects: Problem[];
}

const WAY_OUT = 'To run it without guarantees, set `untracked: true` in the service.';
const PROMISE = 'Return a promise from the callback of mergeMap or concatMap, as with promisify from node:util.';
const SOURCE = 'Bring the events in through a source of the workflow, which journals them.';
const SHARE = 'Use share, shareReplay or connect.';
const NO_SCHEDULER = 'Leave it out, or use delay to wait.';

/** What to write in place of each export of RxJS that has no durable version. */
const UNSUPPORTED = new Map(
  Object.entries({
    bindCallback: PROMISE,
    bindNodeCallback: PROMISE,
    fromEvent: SOURCE,
    fromEventPattern: SOURCE,
    using: 'Open and close the resource inside an async callback of mergeMap or concatMap.',
    connectable: SHARE,
    ConnectableObservable: SHARE,
    multicast: SHARE,
    publish: SHARE,
    publishBehavior: 'Use startWith and shareReplay(1).',
    publishLast: 'Use takeLast(1) and shareReplay(1).',
    publishReplay: 'Use shareReplay.',
    refCount: SHARE,
    scheduled: 'Use from.',
    animationFrames: 'Use interval.',
    observeOn: NO_SCHEDULER,
    subscribeOn: NO_SCHEDULER,
  }),
);
const SUBJECTS = /^(Behavior|Replay|Async)?Subject$/;
const CONNECTORS = /^(Replay)?Subject$/;
const CALLS_LATER =
  /^(set(Timeout|Interval|Immediate)|queueMicrotask|nextTick|then|catch|finally|on|once|add(Event)?Listener)$/;
const CALLS_NOW = /^(subscribe|forEach|map|flatMap|filter|some|every|reduce|add)$/;
const REDUCERS = ['scan', 'reduce', 'mergeScan', 'switchScan'];

export function checkDurability(bundle: Bundle): Durability {
  return new Check(new Source(bundle), codeHints(bundle.code).waits).run();
}

function byPlace({ place: a }: Problem, { place: b }: Problem): number {
  return String(a?.file).localeCompare(String(b?.file)) || Number(a?.line) - Number(b?.line);
}

class Check {
  private readonly found: Durability = { refusals: [], warnings: [], suspects: [] };
  private readonly callbacks: Callbacks;
  private readonly writes: Map<Variable, Write[]>;

  constructor(
    private readonly source: Source,
    private readonly waits: boolean,
  ) {
    this.callbacks = new Callbacks(source);
    this.writes = writesIn(source);
  }

  run(): Durability {
    for (const node of this.source.nodes) {
      this.unsupported(node);
      this.subject(node);
      for (const fn of this.callbacks.subscribersOf(node)) this.observable(node, fn);
      this.reducer(node);
    }
    for (const variable of this.source.variables) this.variable(variable);
    for (const problems of Object.values(this.found)) problems.sort(byPlace);
    return this.found;
  }

  private unsupported(node: Node): void {
    const { source, callbacks } = this;
    const variable = source.variableOf(node);
    if (variable ? !source.readsOf(variable).includes(node) : node.type !== 'MemberExpression') return;
    const name = callbacks.rxjsName(node) ?? '';
    const instead = UNSUPPORTED.get(name);
    if (!instead || callbacks.isByHand(node)) return;
    this.add('refusals', node, `${name} cannot be made durable`, `${instead} ${WAY_OUT}`);
  }

  private subject(node: Node): void {
    const { source, callbacks } = this;
    const name = (node.type === 'NewExpression' && callbacks.rxjsName(node.callee)) || '';
    if (!SUBJECTS.test(name) || callbacks.isByHand(node)) return;
    const connects = (property: Node): boolean =>
      property.type === 'Property' &&
      nameOf(property) === 'connector' &&
      source.functionsOf(property.value).some((fn) => contains(fn, node));
    if (CONNECTORS.test(name) && source.nodes.some(connects)) return;
    const hint = 'Use share to feed several branches, scan to keep a value, or expand to feed results back.';
    this.add('refusals', node, `what a ${name} holds, and who listens to it, cannot be saved`, `${hint} ${WAY_OUT}`);
  }

  private observable(node: Node, fn: Fn): void {
    const { source, callbacks } = this;
    const subscriber = source.variableOf(fn.params[0]);
    if (!subscriber || callbacks.isByHand(node)) return;
    const around = source.readsOf(subscriber).flatMap((read) => [read, ...source.ancestorsOf(read)]);
    const functions = around.filter((outer): outer is Fn => isFunction(outer) && contains(fn, outer));
    const takers = source
      .inside(fn)
      .filter(isCall)
      .filter((call) =>
        call.arguments.some((given) => source.functionsOf(given).some((each) => functions.includes(each))),
      );
    const hint = `Use timer, interval or delay to wait, and a promise in mergeMap to await. ${WAY_OUT}`;
    const unknown = takers.find((call) => !CALLS_NOW.test(nameOf(call)) && !callbacks.operatorOf(call));
    if (functions.some((each) => each.async) || takers.some((call) => CALLS_LATER.test(nameOf(call)))) {
      this.add('refusals', node, 'this hand-made Observable emits later, and what it waits for cannot be saved', hint);
    } else if (unknown) {
      const message = `this hand-made Observable emits from a callback of ${nameOf(unknown)}, which fails if that comes later`;
      this.add('warnings', node, message, hint);
    }
  }

  private reducer(node: Node): void {
    const { source, callbacks } = this;
    const name = (isCall(node) && callbacks.rxjsName(calleeOf(node))) || '';
    if (!isCall(node) || !REDUCERS.includes(name) || node.arguments.length === 0 || callbacks.isByHand(node)) return;
    // Inside a callback, `reduce` may begin and end within one record, and then nothing sees the change.
    const isBrief = name === 'reduce' && callbacks.running(node).length > 0;
    if (isBrief && !this.waits) return;
    const [reducer, seed] = node.arguments;
    const isPlain = seed !== undefined && source.originsOf(seed).some(isCollection);
    const parameterOf = (callee: Node, at: number): Variable[] =>
      source.functionsOf(callee).flatMap(({ params }) => (params[at] ? source.boundBy(params[at]) : []));
    const accumulators = new Set(parameterOf(reducer, 0));
    for (const accumulator of accumulators) {
      const writes = this.writes.get(accumulator) ?? [];
      // It may have been given a copy.
      if (writes.some(({ node, target }) => target.type === 'Identifier' && !isCall(node))) continue;
      for (const read of source.readsOf(accumulator)) {
        const call = source.parentOf(read);
        const at = isCall(call) ? (call.arguments as Node[]).indexOf(read) : -1;
        if (isCall(call) && at >= 0) for (const own of parameterOf(calleeOf(call), at)) accumulators.add(own);
      }
      const write = writes.find(
        (each) => !isMethod(each) || isPlain || source.parentOf(each.node)?.type === 'ExpressionStatement',
      );
      if (!write) continue;
      const message = `the function of ${name} alters its accumulator, so a value that was emitted or saved would change afterwards`;
      const hint = 'Return a new one, as in [...list, value] or { ...totals, count: totals.count + 1 }.';
      this.add(isBrief ? 'warnings' : 'refusals', write.node, message, hint);
    }
  }

  private variable(variable: Variable): void {
    const { source, callbacks, writes, waits } = this;
    const verdict = new ClosureVariable(source, callbacks, variable, writes.get(variable) ?? []).judge(waits);
    if (!verdict?.certainty) return;
    const lost = 'but it is not saved, and it is not kept by key';
    const instead = 'Keep the value in scan, or use an operator that remembers, such as pairwise or distinct.';
    const { at, certainty } = verdict;
    const message = `the variable "${variable.name}" changes the output from one record to the next, ${lost}`;
    this.add(certainty === Certainty.sure ? 'refusals' : 'suspects', at, message, `${instead} ${WAY_OUT}`);
    if (certainty === Certainty.sure) return;
    this.add('warnings', at, message.replace('changes', 'may change'), `A cache or a connection is fine. ${instead}`);
  }

  private add(kind: keyof Durability, node: Node, message: string, hint: string): void {
    const place = this.source.placeOf(node);
    if (place) this.found[kind].push({ message, place, hint });
  }
}
