import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join, relative, sep } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';

const src = fileURLToPath(new URL('../../src', import.meta.url));

/** Top first. A part may run the code of its own row's later parts, and of the rows below. */
const LAYERS = [
  ['cli', 'loadtest', 'api', 'demo', 'testing', 'app'],
  ['cluster'],
  ['scaler', 'sources', 'sinks', 'mqtt', 'kafka'],
  ['runtime'],
  ['services', 'index.ts', 'operators', 'formats'],
  ['connector', 'storage', 'workflow', 'telemetry'],
  ['base'],
].flat();
const isLeaf = (part: string) => part.endsWith('.ts') && !LAYERS.includes(part);
const rank = (part: string) => (isLeaf(part) ? LAYERS.length : LAYERS.indexOf(part));

const files = readdirSync(src, { recursive: true, encoding: 'utf8' }).filter((name) => name.endsWith('.ts'));
const partOf = (file: string) => file.split(sep)[0].replace(/\.js$/, '.ts');

/** Types may point up: that is how the runtime and the telemetry know others by interface. */
function codeImports(file: string): string[] {
  const text = readFileSync(join(src, file), 'utf8');
  const statements = text.matchAll(/^(?:import|export) (?!type )[^;']*?from '([^']+)'|\bimport\('([^']+)'\)/gm);
  return [...statements].map(([, fixed, lazy]) => fixed ?? lazy);
}

const localImports = (file: string) =>
  codeImports(file).flatMap((path) => (path.startsWith('.') ? [relative(src, join(src, dirname(file), path))] : []));

test('imports point one way', () => {
  expect(
    [...new Set(files.map(partOf))].filter((part) => rank(part) < 0),
    'folders with no layer',
  ).toEqual([]);
  const pairs = files.flatMap((file) => localImports(file).map((target) => [file, target]));
  expect(pairs.length).toBeGreaterThan(1000);
  const upward = pairs.filter(([file, target]) => rank(partOf(target)) < rank(partOf(file)));
  expect(upward.map((pair) => pair.join(' imports '))).toEqual([]);
});

test('built-in services use only the public API, and workflow/ does no I/O', () => {
  const within = (part: string) => files.filter((file) => partOf(file) === part);
  expect(
    within('services')
      .flatMap(localImports)
      .filter((target) => partOf(target) !== 'services'),
  ).toEqual([]);
  expect(
    within('workflow')
      .flatMap(codeImports)
      .filter((path) => /^node:(fs|net|http|child_process)/.test(path)),
  ).toEqual([]);
});
