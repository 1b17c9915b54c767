import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join, sep } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';

const src = fileURLToPath(new URL('../../src', import.meta.url));

/** Top first. A part may import those after it, and no others. */
const LAYERS: Record<string, string> = {
  '.': `cli loadtest api demo testing app cluster scaler tables sources sinks mqtt kafka databases runtime http
    sql services index.ts formats operators connector storage workflow telemetry base`,
  runtime: 'index.ts local changes forks observe io workers executor public load modules engine subscription time',
};

const files = readdirSync(src, { recursive: true, encoding: 'utf8' }).filter((name) => name.endsWith('.ts'));
const partOf = (file: string) => file.split(sep)[0];

/** Types and imports on demand count too. */
function importsOf(file: string): string[] {
  const text = readFileSync(join(src, file), 'utf8');
  const statements = text.matchAll(/^(?:import|export) (?:[^;']*?from )?'([^']+)'|\bimport\('([^']+)'\)/gm);
  return [...statements].map(([, fixed, lazy]) => fixed ?? lazy);
}

const localImports = (file: string) =>
  importsOf(file).flatMap((path) => (path.startsWith('.') ? [join(dirname(file), path.replace(/\.js$/, '.ts'))] : []));
const imports = files.flatMap((file) => localImports(file).map((target) => [file, target]));

/** An import as one between two entries of the folder in which its paths part. */
function betweenSiblings([file, target]: string[]) {
  const [from, to] = [file.split(sep), target.split(sep)];
  const at = from.findIndex((name, index) => name !== to[index]);
  return { folder: join('.', ...from.slice(0, at)), from: from[at], to: to[at], text: `${file} imports ${target}` };
}

test('imports point down the layers', () => {
  expect(imports.length).toBeGreaterThan(1000);
  const wrong = imports.map(betweenSiblings).filter(({ folder, from, to }) => {
    const order = LAYERS[folder]?.split(/\s+/);
    return order && !(order.includes(from) && order.indexOf(from) < order.indexOf(to));
  });
  expect(wrong.map(({ text }) => text)).toEqual([]);
});

test('no files and no folders import each other in a circle', () => {
  const targets = new Map<string, Set<string>>();
  for (const { folder, from, to } of imports.map(betweenSiblings)) {
    targets.set(join(folder, from), (targets.get(join(folder, from)) ?? new Set()).add(join(folder, to)));
  }
  const [circles, clear] = [[] as string[], new Set<string>()];
  const visit = (entry: string, path: string[]) => {
    if (path.includes(entry)) circles.push([...path.slice(path.indexOf(entry)), entry].join(' > '));
    else if (!clear.has(entry)) for (const target of targets.get(entry) ?? []) visit(target, [...path, entry]);
    clear.add(entry);
  };
  for (const entry of targets.keys()) visit(entry, []);
  expect(circles).toEqual([]);
});

test('the cluster uses the runtime through one file', () => {
  const used = imports.filter(([file, target]) => partOf(file) === 'cluster' && partOf(target) === 'runtime');
  expect([...new Set(used.map(([, target]) => target))]).toEqual([join('runtime', 'index.ts')]);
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
      .flatMap(importsOf)
      .filter((path) => /^node:(fs|net|http|child_process)/.test(path)),
  ).toEqual([]);
});
