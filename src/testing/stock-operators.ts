/** Finds the operators that a test would get from RxJS itself, where the runtime gives a service durable ones. */

import { createRequire } from 'node:module';
import * as stock from 'rxjs';
import { rxjs } from '../operators/rxjs/index.js';
import { codeHints, usesOfRxjs } from '../runtime/modules/code-hints.js';

const REPLACED = new Set(Object.entries(stock).flatMap(([name, theirs]) => (rxjs[name] === theirs ? [] : name)));
/** RxJS's own give the same results, as long as no callback awaits or takes an index. */
const POINTWISE = /^(map|filter|(merge|concat|switch|exhaust|flat)(Map|All)|from|of|defer|iif|finalize|tap)$/;
/** These remember nothing themselves, so a service in a test's own file may have them. */
const PLUMBING = /^(catchError|merge|mergeWith|partition|share|connect)$/;
const TAKES_AN_INDEX = /^\)\(\(([\w$]+|\{[^}]*\}|\[[^\]]*\]), [\w$]+\) =>/;
const IMPORT =
  /\b(?:import|const)\s*(?:\{([^}]*)\}|(?:\* as )?\w+)\s*(?:from|= require\()\s*['"]rxjs(?:\/operators)?['"]/g;

const wordsOf = (text: string): string[] => text.match(/[\w$]+/g) ?? [];

/** Whether the module, with all that it imports, would behave differently in the runtime. */
export function needsRuntimeOperators(file: string): boolean {
  const code = flattened(file);
  const { awaits } = codeHints(code);
  return usesOfRxjs(code).some(({ name, end }) => {
    if (!REPLACED.has(name)) return false;
    const flattens = /(Map|All)$/.test(name);
    return !POINTWISE.test(name) || (flattens && awaits) || TAKES_AN_INDEX.test(code.slice(end, end + 200));
  });
}

/** Empty if only the test's runner can build it, as with an alias of its own. */
function flattened(file: string): string {
  const { buildSync } = createRequire(import.meta.url)('esbuild') as typeof import('esbuild');
  const options = { bundle: true, platform: 'node', format: 'cjs', logLevel: 'silent' } as const;
  try {
    return buildSync({ ...options, entryPoints: [file], external: ['contraflow', 'rxjs'], write: false }).outputFiles[0]
      .text;
  } catch {
    return '';
  }
}

/** Those that remember or wait, of the operators that a file imports from RxJS and that a function in it reaches. */
export function stockOperatorsIn(source: string, pipeline: string): string[] {
  const reached = new Set(wordsOf(pipeline));
  const statements = source.split(/^(?=\w)/m);
  const declared = new Map(
    statements.map((text) => [/^(?:export )?(?:const|let|function) ([\w$]+)/.exec(text)?.[1], text]),
  );
  for (const word of reached) for (const other of wordsOf(declared.get(word) ?? '')) reached.add(other);
  const imported = [...source.matchAll(IMPORT)].flatMap(
    ([, names]) => names?.split(',').map(wordsOf) ?? [...REPLACED].map((name) => [name]),
  );
  const used = imported.filter((names) => names.some((name) => reached.has(name))).map(([name]) => name);
  return [...new Set(used)].filter((name) => REPLACED.has(name) && !POINTWISE.test(name) && !PLUMBING.test(name));
}
