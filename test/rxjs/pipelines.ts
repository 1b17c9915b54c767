/** Draws RxJS pipelines as source text, so that a failure shows one that can be pasted into a test. */

import type { Pipeline } from './oracle.js';

export function seeded(seed: number) {
  let state = Math.imul(seed + 1, 0x9e3779b1);
  const next = () => {
    state = (state + 0x6d2b79f5) | 0;
    let mixed = Math.imul(state ^ (state >>> 15), state | 1);
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), mixed | 61);
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32;
  };
  const below = (limit: number) => Math.floor(next() * limit);
  return {
    below,
    chance: (share: number) => next() < share,
    pick: <T>(items: readonly T[]) => items[below(items.length)],
  };
}

type Random = ReturnType<typeof seeded>;

/** Any value as a small number, so that every operator can follow every other. */
const digest = (value: unknown) =>
  [...(JSON.stringify(value) ?? '')].reduce((sum, char) => (sum * 31 + char.charCodeAt(0)) % 97, 7);

/** `hot` names the observables in scope that others share, and `v` a number in scope. */
export function drawing({ below, chance, pick }: Random) {
  const n = () => 1 + below(3);
  // Few different times, so that timers often fall together.
  const ms = () => pick([10, 10, 20, 30, 50]);
  const test = () => pick(['(x) => x % 2 === 0', '(x) => x % 3 !== 0', '(x) => x < 80', '(x, i) => (x + i) % 4 !== 0']);
  const D = 'rx.map(digest)';

  function source(depth: number, hot: string[], v: string): string {
    const leaves = [
      () => `rx.of(${v}, ${v} + 1)`,
      () => `rx.timer(${ms()} + (${v} % 2) * 10).pipe(rx.map((t) => t + ${v}))`,
      () => `rx.interval(${ms()}).pipe(rx.take(${n()}))`,
      () => `rx.timer(${pick([0, 10, 20])}, ${ms()}).pipe(rx.take(${n() + 1}))`,
      () => `(${v} % 3 ? rx.timer(${ms()}) : rx.EMPTY)`,
      () => `${pick(hot)}.pipe(rx.take(${n()}))`,
      () => `${pick(hot)}.pipe(rx.filter(${test()}))`,
      () => pick(hot),
      () => pick(hot),
      () => pick([`rx.interval(${ms()})`, 'rx.NEVER', 'rx.EMPTY', `rx.from([${v}])`]),
    ];
    if (depth <= 0 || chance(0.5)) return pick(leaves)();
    const two = () => `${source(depth - 1, hot, v)}, ${source(depth - 1, hot, v)}`;
    return pick([
      () => chain(source(depth - 1, hot, v), depth - 1, hot, v, 1),
      () => chain(source(depth - 1, hot, v), depth - 1, hot, v, 2),
      () => `rx.${pick(['merge', 'concat', 'race', 'onErrorResumeNext'])}(${two()})`,
      () => `rx.merge(${two()}, ${source(0, hot, v)}, 2)`,
      () => `rx.${pick(['zip', 'combineLatest', 'forkJoin'])}([${two()}]).pipe(${D})`,
      () =>
        `rx.${pick(['combineLatest', 'forkJoin'])}({ a: ${source(depth - 1, hot, v)}, b: ${pick(hot)} }).pipe(${D})`,
      () => `rx.defer(() => ${source(depth - 1, hot, v)})`,
      () => `rx.iif(() => ${v} % 2 === 0, ${two()})`,
    ])();
  }

  function step(depth: number, hot: string[], v: string): string {
    const other = () => source(depth - 1, hot, v);
    const name = `v${depth}`;
    const inner = () => `(${name}) => ${source(depth - 1, hot, name)}`;
    // It never answers at once, as one that did would be asked again for ever.
    const later = () =>
      pick([`rx.timer(${ms()})`, `rx.interval(${ms()})`, `${pick(hot)}.pipe(rx.skip(1), rx.mergeWith(rx.NEVER))`]);
    const each = (stream = `w${depth}$`) => {
      const body = `(${stream}) => ${chain(stream, depth - 1, [...hot, stream], v, n())}`;
      return pick([
        `rx.mergeMap(${body})`,
        `rx.mergeMap(${body})`,
        `rx.map(${body}), rx.mergeAll()`,
        `rx.${pick(['switchMap', 'concatMap'])}(${body})`,
      ]);
    };
    const batches = (rest: string) => pick([() => `rx.buffer${rest}, ${D}`, () => `rx.window${rest}, ${each()}`])();
    const flat = [
      () => pick(['rx.map((x) => x + 1)', 'rx.map((x, i) => x + i)', `rx.filter(${test()})`, 'rx.finalize(() => {})']),
      () => 'rx.map((x) => { if (x % 5 === 0) throw new RangeError(`bad ${x}`); return x; })',
      () => pick(['rx.scan((a, x) => (a + x) % 97, 0)', 'rx.scan((a, x, i) => (a + x + i) % 97)']),
      () =>
        pick([
          'rx.reduce((a, x) => (a + x) % 97, 1)',
          'rx.reduce((a, x) => a + x)',
          'rx.max()',
          'rx.min((a, b) => b - a)',
        ]),
      () => pick([`rx.count(${test()})`, `rx.toArray(), ${D}`, `rx.every(${test()}), ${D}`, `rx.isEmpty(), ${D}`]),
      () =>
        pick([
          `rx.pairwise(), ${D}`,
          'rx.distinctUntilChanged()',
          'rx.distinctUntilChanged((a, b) => a % 2 === b % 2)',
        ]),
      () => pick(['rx.distinct()', `rx.distinct((x) => x % 3, ${later()})`]),
      () => `rx.${pick(['take', 'skip', 'takeLast', 'skipLast'])}(${below(5)})`,
      () => pick([`rx.takeWhile(${test()}, ${chance(0.5)})`, `rx.skipWhile(${test()})`]),
      () => `rx.${pick(['first', 'last'])}(${pick(['', test(), `${test()}, 5`])})`,
      () =>
        pick([
          `rx.elementAt(${n()})`,
          `rx.elementAt(${n()}, 3)`,
          `rx.find(${test()}), ${D}`,
          `rx.findIndex(${test()})`,
        ]),
      () =>
        pick([
          `rx.single(${test()})`,
          'rx.defaultIfEmpty(4)',
          'rx.throwIfEmpty()',
          'rx.startWith(1, 2)',
          'rx.endWith(3)',
        ]),
      () => `rx.${pick(['delay', 'debounceTime', 'auditTime', 'throttleTime', 'sampleTime'])}(${ms()})`,
      () => `rx.${pick(['delay', 'debounceTime', 'auditTime', 'throttleTime', 'sampleTime'])}(${ms()})`,
      () => `rx.throttleTime(${ms()}, undefined, { leading: ${chance(0.5)}, trailing: true })`,
      () => pick([`rx.timeout(${ms()})`, `rx.timeout({ first: ${ms()} })`]),
      () => `rx.${pick(['timestamp', 'timeInterval'])}(), rx.map((x) => digest({ ...x }))`,
      () => `rx.bufferCount(${n()}${pick(['', `, ${n()}`])}), ${D}`,
      () => `rx.bufferTime(${ms()}${pick(['', `, ${ms()}`, ', null, 2', `, ${ms()}, 2`])}), ${D}`,
      () => pick([`rx.retry(${n()})`, `rx.retry({ count: ${n()}, delay: ${ms()}, resetOnSuccess: false })`]),
      () => pick([`rx.repeat(${n()})`, `rx.repeat({ count: ${n()}, delay: ${ms()} })`]),
      () => pick(['rx.share()', `rx.shareReplay(${n()})`]),
    ];
    const nested = [
      () => `rx.${pick(['mergeMap', 'concatMap', 'switchMap', 'exhaustMap'])}(${inner()})`,
      () => `rx.${pick(['mergeMap', 'concatMap', 'switchMap', 'exhaustMap'])}(${inner()})`,
      () => `rx.map(${inner()}), rx.${pick(['mergeAll(2)', 'concatAll()', 'switchAll()', 'exhaustAll()'])}`,
      () => `rx.mergeMap(${inner()}, (a, b, i, j) => a + b + i + j, 2)`,
      () =>
        `rx.${pick(['mergeScan', 'switchScan'])}((a, ${name}) => ${source(depth - 1, hot, name)}.pipe(rx.map((x) => (a + x) % 97)), 1)`,
      () => `rx.expand((x) => (x % 8 ? rx.timer(${ms()}).pipe(rx.map(() => x + 1)) : rx.EMPTY)${pick(['', ', 1'])})`,
      () => `rx.take(3), rx.map(${inner()}), rx.${pick(['combineLatestAll', 'zipAll'])}(), ${D}`,
      () => `rx.${pick(['debounce', 'audit', 'delayWhen'])}(${inner()})`,
      () => `rx.throttle((x) => ${later()}, { leading: ${chance(0.5)}, trailing: ${chance(0.5)} })`,
      () => `rx.${pick(['takeUntil', 'skipUntil', 'sample', 'mergeWith', 'concatWith', 'raceWith'])}(${other()})`,
      () => `rx.${pick(['withLatestFrom', 'combineLatestWith', 'zipWith', 'sequenceEqual'])}(${other()}), ${D}`,
      () => `rx.timeout({ each: ${ms()}, with: ({ seen: ${name} }) => ${source(depth - 1, hot, name)} })`,
      () => batches(`(${other()})`),
      () => batches(`When(() => rx.timer(${ms()}))`),
      () => batches(`Toggle(${other()}, () => ${later()})`),
      () => `rx.windowCount(${n()}${pick(['', `, ${n()}`])}), ${each()}`,
      () => `rx.windowTime(${ms()}${pick(['', `, ${ms()}`, ', null, 2'])}), ${each()}`,
      () => `rx.groupBy((x) => x % 3), ${each()}`,
      // Not with concatMap: a group that waits there never ends in RxJS, once `groupBy` has lost its last listener.
      () => `rx.groupBy((x) => x % 3), rx.take(2), rx.mergeMap((g$) => ${chain('g$', depth - 1, hot, v, n())})`,
      () =>
        `rx.groupBy((x) => x % 3, { duration: (g$) => g$.pipe(${pick([`rx.debounceTime(${ms()})`, 'rx.skip(1)'])}) }), ${each()}`,
      () => `rx.catchError((e) => ((${name}) => ${source(depth - 1, hot, name)})(digest(e.message)))`,
      () => `rx.retry({ count: 2, delay: (e, tries) => rx.timer(tries * 10 + (e instanceof RangeError ? 10 : 0)) })`,
      () => `rx.${pick(['retryWhen', 'repeatWhen'])}((s$) => s$.pipe(rx.delay(${ms()}), rx.take(2)))`,
      () => `rx.connect((c${depth}$) => ${source(depth - 1, [`c${depth}$`], v)})`,
      () => {
        const sharing = pick([
          'rx.share()',
          'rx.share()',
          `rx.shareReplay(${n()})`,
          `rx.shareReplay({ bufferSize: 2, windowTime: ${ms()}, refCount: true })`,
          `rx.share({ resetOnRefCountZero: () => rx.timer(${ms()}), resetOnComplete: false })`,
        ]);
        const shared = `s${depth}$`;
        const branch = () => chain(shared, chance(0.4) ? 1 : depth - 1, [shared], v, 1);
        return `${sharing}, (${shared}) => rx.merge(${branch()}, ${branch()})`;
      },
    ];
    return pick(depth > 0 && chance(0.55) ? nested : flat)();
  }

  function chain(from: string, depth: number, hot: string[], v: string, steps: number): string {
    return `${from}.pipe(${Array.from({ length: steps }, () => step(depth, hot, v)).join(', ')})`;
  }

  return (depth: number) => {
    const ending = pick(['', '.pipe(rx.catchError((e) => rx.of(`${e.name}: ${e.message}`)), rx.endWith("done"))']);
    return chain('values$', depth, ['values$'], '3', n()) + ending;
  };
}

export function compiled(text: string): Pipeline {
  const build = new Function('digest', 'rx', 'values$', `return ${text};`);
  return (rx, values$) => build(digest, rx, values$);
}
