/**
 * Vitest would fetch and compile the hundreds of files in src/ anew for each test file, which takes over a second, and
 * would put a getter in every call between them. So a run bundles them once, and an import from src/ is served from
 * that bundle. Each test file still has a process of its own, and a module still runs only when it is first imported.
 */
import { readFileSync } from 'node:fs';
import { join, relative } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { build } from 'esbuild';
import { globSync } from 'tinyglobby';
import type { Plugin } from 'vitest/config';

const root = fileURLToPath(new URL('../..', import.meta.url));
// The test kit finds a service's file by the call stack, so the built-in services keep theirs.
const ignore = ['src/services/**', 'src/cli/main.ts', '**/*.d.ts'];
const modules = new Set(globSync('src/**/*.ts', { cwd: root, ignore }));
/** Tests must get the same copy as the source. */
const RXJS = ['rxjs', 'rxjs/operators', 'rxjs/testing'];
/** Node would read these from many small files. */
const LARGE = ['rxjs', 'zod', 'yaml', 'fastify'];
const NATIVE = ['lmdb', 'msgpackr'];

const manifestOf = (folder: string) => JSON.parse(readFileSync(join(root, folder, 'package.json'), 'utf8'));
/** The bundle loads the others with `require`, which would give an ES module's default export wrongly. */
const isBundled = (name: string): boolean =>
  LARGE.includes(name) || (manifestOf(`node_modules/${name}`).type === 'module' && !NATIVE.includes(name));

export async function bundleSource(outfile: string): Promise<void> {
  const loaders = [...modules, ...RXJS].map(
    (name) => `'${name}': () => require('${modules.has(name) ? './' : ''}${name}')`,
  );
  const url = JSON.stringify(pathToFileURL(join(root, 'src/index.ts')));
  // `import()` becomes `require` too, and may be given a URL.
  const banner = `'use strict';
    const __packages = require('node:module').createRequire(${url});
    require = (id) => __packages(id.startsWith('file:') ? __packages('node:url').fileURLToPath(id) : id);`;
  await build({
    absWorkingDir: root,
    stdin: { contents: `module.exports = { ${loaders.join(',\n')} };`, resolveDir: root },
    outfile,
    bundle: true,
    platform: 'node',
    target: 'node20',
    external: Object.keys(manifestOf('.').dependencies).filter((name) => !isBundled(name)),
    supported: { 'dynamic-import': false },
    define: { 'import.meta.url': url },
    banner: { js: banner },
    sourcemap: 'linked',
    sourcesContent: false,
    logLevel: 'error',
  });
}

const FROM_BUNDLE = '\0bundled:';
/** Marks all that a test imports if it replaces or reloads modules, which works only on separate ones. */
const APART = '?apart';
const needsThemApart = (file: string): boolean =>
  file.endsWith(APART) ||
  (file.endsWith('.test.ts') && /\bvi\.(mock|doMock|resetModules)\(/.test(readFileSync(file, 'utf8')));

export const fromSourceBundle: Plugin = {
  name: 'from-source-bundle',
  enforce: 'pre',
  async resolveId(source, importer, options) {
    if (!process.env.TEST_SOURCE_BUNDLE || !importer) return;
    const apart = needsThemApart(importer);
    if (!apart && RXJS.includes(source)) return FROM_BUNDLE + source;
    const id = (await this.resolve(source, importer, options))?.id;
    if (!id?.endsWith('.ts') || id.endsWith('.test.ts') || id.includes('/node_modules/')) return;
    if (apart) return id + APART;
    if (modules.has(relative(root, id))) return FROM_BUNDLE + relative(root, id);
  },
  load(id) {
    if (!id.startsWith(FROM_BUNDLE)) return;
    const [bundle, name] = [process.env.TEST_SOURCE_BUNDLE, id.slice(FROM_BUNDLE.length)].map((it) =>
      JSON.stringify(it),
    );
    // This is what Vite makes of `export * from`.
    return `__vite_ssr_exportAll__(process.getBuiltinModule('node:module').createRequire(${bundle})(${bundle})[${name}]());`;
  },
};
