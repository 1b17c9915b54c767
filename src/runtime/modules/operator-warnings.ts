/** Finds stock RxJS operators that break the guarantees. It reads the compiled code, where imports have one form. */
import type { Problem } from '../../base/errors.js';
import type { Bundle } from './bundle.js';
import { isDependency, tracerOf } from './locate.js';

const STATEFUL = `scan mergeScan switchScan reduce count min max toArray pairwise distinct distinctUntilChanged
  distinctUntilKeyChanged bufferCount windowCount take takeLast takeWhile first last elementAt skip skipLast skipWhile
  groupBy withLatestFrom combineLatest combineLatestWith zip zipWith throttleTime`.split(/\s+/);
const TIMED = `delay delayWhen bufferTime windowTime debounce debounceTime auditTime sampleTime interval timer
  observeOn subscribeOn`.split(/\s+/);
const FLATTENING = ['mergeMap', 'flatMap', 'concatMap', 'switchMap', 'exhaustMap'];

export function operatorWarnings({ file, code, map }: Omit<Bundle, 'warnings'>): Problem[] {
  const trace = tracerOf(map);
  return [...rxjsCalls(code)]
    .sort((a, b) => a.offset - b.offset)
    .flatMap(({ operator, offset }) => {
      const warning = warningFor(operator, code, offset);
      if (!warning) return [];
      const before = code.slice(0, offset).split('\n');
      const place = trace(before.length, (before.at(-1)?.length ?? 0) + 1);
      return place && !isDependency(place.file, file) ? [{ ...warning, place }] : [];
    });
}

function warningFor(operator: string, code: string, offset: number): Problem | undefined {
  if (STATEFUL.includes(operator)) {
    return {
      message: `${operator} keeps its state per replica, not per key, and forgets it at a swap or restart`,
      hint: 'Use keyedScan, whose state is kept per key, saved and carried over.',
    };
  }
  const awaits = FLATTENING.includes(operator) && isAsync(argumentsAt(code, offset), code);
  if (!awaits && !TIMED.includes(operator)) return undefined;
  return {
    message: `${operator}${awaits ? ' over an async function' : ''} emits outside the context of a record`,
    hint: 'Use mapAsync to wait for something: it keeps each result with its record, key and order.',
  };
}

function* rxjsCalls(code: string): Generator<{ operator: string; offset: number }> {
  const imports = /\b(?:var|let|const) (\w+|\{[^}]*\}) = (?:__toESM\()?require\("rxjs(?:\/operators)?"\)/g;
  for (const [, binding] of code.matchAll(imports)) {
    if (!binding.startsWith('{')) {
      for (const call of code.matchAll(new RegExp(`(?<![\\w.$])${binding}\\.(\\w+)\\)?\\(`, 'g'))) {
        yield { operator: call[1], offset: call.index };
      }
      continue;
    }
    for (const [, operator, local = operator] of binding.matchAll(/(\w+)(?:: (\w+))?/g)) {
      for (const call of code.matchAll(new RegExp(`(?<![\\w.$])${local}\\(`, 'g'))) {
        yield { operator, offset: call.index };
      }
    }
  }
}

function argumentsAt(code: string, offset: number): string {
  const start = code.indexOf('(', offset) + 1;
  let end = start;
  for (let depth = 1; depth > 0 && end < code.length; end++) {
    if (code[end] === '(') depth++;
    else if (code[end] === ')') depth--;
  }
  return code.slice(start, end - 1);
}

function isAsync(callback: string, code: string): boolean {
  if (/\basync\b|\bPromise\b|\bfetch\(|\.then\(/.test(callback)) return true;
  const words = new Set(callback.match(/(?<![\w.$])[\w$]+/g));
  return [...code.matchAll(/\basync function ([\w$]+)|([\w$]+) = async\b/g)].some(([, a, b]) => words.has(a ?? b));
}
