// Bundles the entry points into dist/. Each thread starts from one file, which halves its start time.
import { chmodSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';
import { answerSchemas } from './answer-schemas.mjs';
import { buildDashboard } from './build-dashboard.mjs';
import { licencesOf } from './licences.mjs';

const root = fileURLToPath(new URL('..', import.meta.url));
const common = {
  absWorkingDir: root,
  bundle: true,
  platform: 'node',
  target: 'node20',
  outdir: 'dist',
  metafile: true,
};

// Node reads these from hundreds of small files, which slows every start. The rest stay in node_modules.
const BUNDLED = ['@exodus/bytes', 'commander', 'fastify', 'mqtt', 'mqtt-packet', 'ws', 'yaml', 'zod'];
// Fastify asks for these only to compile JSON Schemas and to inject requests.
const NEVER_LOADED = ['@fastify/ajv-compiler', '@fastify/fast-json-stringify-compiler', 'light-my-request'];
// Few files need these tables, which would add 400 kB to the start of each thread.
const ENCODING_TABLES = '@exodus/bytes/encoding.js';
const { dependencies, peerDependencies } = JSON.parse(readFileSync(`${root}package.json`, 'utf8'));
const notBundled = Object.keys({ ...dependencies, ...peerDependencies }).filter((name) => !BUNDLED.includes(name));

// A worker runs a little of the cluster's code, and must not get all that the cluster imports from the runtime.
const onlyWhatIsUsed = {
  name: 'only-what-is-used',
  setup({ onResolve }) {
    onResolve({ filter: /\.js$/ }, ({ importer, path }) =>
      importer === join(root, 'src/runtime/index.ts')
        ? { path: join(dirname(importer), path.replace(/js$/, 'ts')), sideEffects: false }
        : undefined,
    );
  },
};

rmSync(`${root}dist/chunks`, { recursive: true, force: true });
const [, ...builds] = await Promise.all([
  buildDashboard(root),
  build({
    ...common,
    entryPoints: {
      index: 'src/index.ts',
      testing: 'src/testing/index.ts',
      scheduler: 'src/scaler/public.ts',
      runtime: 'src/app/runtime.ts',
      cli: 'src/cli/main.ts',
    },
    format: 'esm',
    external: [...notBundled, ...NEVER_LOADED, ENCODING_TABLES],
    banner: {
      js: "import { createRequire as __createRequire } from 'node:module';const require = __createRequire(import.meta.url);",
    },
    splitting: true,
    chunkNames: 'chunks/[name]-[hash]',
  }),
  build({
    ...common,
    entryPoints: {
      worker: 'src/app/worker.ts',
      'scheduler-thread': 'src/scaler/scheduler-thread.ts',
      'reader-thread': 'src/sources/file/reader-thread.ts',
      'compile-process': 'src/testing/compile-process.ts',
      'checkpoint-thread': 'src/storage/checkpoint-thread.ts',
      'view-thread': 'src/storage/views/view-thread.ts',
      'sqlite-thread': 'src/databases/sqlite-thread.ts',
    },
    format: 'cjs',
    plugins: [onlyWhatIsUsed],
    outExtension: { '.js': '.cjs' },
    external: [
      'esbuild',
      'libpg-query',
      'libsql',
      'lmdb',
      'msgpackr',
      'highs',
      'acorn',
      'acorn-walk',
      'eslint-scope',
      ENCODING_TABLES,
    ],
    define: { 'import.meta.url': '__moduleUrl' },
    banner: { js: "'use strict';const __moduleUrl = require('node:url').pathToFileURL(__filename).href;" },
  }),
]);
writeFileSync(`${root}dist/answers.json`, JSON.stringify(answerSchemas(root)));
writeFileSync(`${root}dist/licences.txt`, licencesOf(root, ...builds));
chmodSync(`${root}dist/cli.js`, 0o755);
