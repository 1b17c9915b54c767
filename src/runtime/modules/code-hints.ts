/** Tells from a bundle's text what its callbacks may do. Every worker asks, so it reads the code without parsing it. */
import type { CodeHints } from '../subscription/nature.js';

/** With these, an inner subscription may stay open after its record. */
const WAITS = new RegExp(
  '^(timer|interval|(delay|debounce|audit|throttle|sample|timeout|window|race)\\w*|bufferTime|NEVER|never|groupBy|' +
    'take|first|takeUntil|takeWhile|find|findIndex|elementAt|retryWhen|repeatWhen)$',
);
const REPEATS = /^(retry|repeat)$/;
const COUNT_ONLY = /^\)?\((\w*\d|\{\s*count: [\w.]+\s*\})?\)/;
const DELAY_OPTION = /(?<![\w.$])delay\b/;
const AWAITS = /\basync\b|\bPromise\b|\bfetch\(|\.then\(|\/promises"\)/;
/** Every way to the clock, to chance or out of the thread. A false match only costs a sync. */
const OUTSIDE = new RegExp(
  [
    /(?<!new |instanceof )\bDate\b(?!\.(parse|UTC)\b)|\bnew Date\b(?!\([^)])|\.format(ToParts)?\(\)|\brandom/,
    /\b(performance|process|crypto|global|globalThis|Temporal|WeakRef|eval|Function|WebSocket|fetch)\b/,
    /\b(set(Timeout|Interval|Immediate)|queueMicrotask)\b|\bimport\(|require\((?!"(contraflow|rxjs(\/operators)?)"\))/,
  ]
    .map(({ source }) => source)
    .join('|'),
);
const REQUIRE = /(?:\b(?:var|let|const) ([\w$]+|\{[^}]*\}) = (?:__toESM\()?)?require\("rxjs(?:\/operators)?"\)(\.?)/g;

export function codeHints(code: string): CodeHints {
  const waits = ({ name, end }: Use): boolean =>
    WAITS.test(name) || (REPEATS.test(name) && !COUNT_ONLY.test(code.slice(end, end + 80)) && DELAY_OPTION.test(code));
  const awaits = AWAITS.test(code);
  return { waits: usesOfRxjs(code).some(waits), awaits, isolated: !awaits && !OUTSIDE.test(code) };
}

interface Use {
  name: string;
  end: number;
}

/** In compiled code an import is read as `import_rxjs.timer`. Where RxJS is passed around whole, any word may be a use. */
export function usesOfRxjs(code: string): Use[] {
  const matching = (pattern: RegExp): Use[] =>
    [...code.matchAll(pattern)].map((found) => ({ name: found[1], end: found.index + found[0].length }));
  const everyWord = (): Use[] => matching(/([A-Za-z]\w*)/g);
  return [...code.matchAll(REQUIRE)].flatMap(([, binding, dot]) => {
    if (!binding || dot) return everyWord();
    if (binding.startsWith('{')) return everyWord().filter(({ name }) => binding.match(/\w+/g)?.includes(name));
    const uses = matching(new RegExp(`(?<![\\w.$/"])${binding.replaceAll('$', '\\$')}(?![\\w$]| = )\\.?(\\w*)`, 'g'));
    return uses.some(({ name }) => name === '') ? everyWord() : uses;
  });
}
