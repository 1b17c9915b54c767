// Bundles the entry points into dist/. Each thread starts from one file, which halves its start time.
import { chmodSync, rmSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';
import { buildDashboard } from './build-dashboard.mjs';

const root = fileURLToPath(new URL('..', import.meta.url));
const common = { absWorkingDir: root, bundle: true, platform: 'node', target: 'node20', outdir: 'dist' };

rmSync(`${root}dist/chunks`, { recursive: true, force: true });
await Promise.all([
  buildDashboard(root),
  build({
    ...common,
    entryPoints: {
      index: 'src/index.ts',
      testing: 'src/testing/index.ts',
      scheduler: 'src/scaler/public.ts',
      wiring: 'src/wiring.ts',
      cli: 'src/cli/main.ts',
    },
    format: 'esm',
    packages: 'external',
    splitting: true,
    chunkNames: 'chunks/[name]-[hash]',
  }),
  build({
    ...common,
    entryPoints: {
      worker: 'src/worker.ts',
      'scheduler-thread': 'src/scaler/live/scheduler-thread.ts',
      'checkpoint-thread': 'src/storage/checkpoint-thread.ts',
      'checkpoint-check': 'src/storage/checkpoint-check.ts',
    },
    format: 'cjs',
    outExtension: { '.js': '.cjs' },
    external: ['lmdb', 'msgpackr', 'highs'],
    define: { 'import.meta.url': '__moduleUrl' },
    banner: { js: "'use strict';const __moduleUrl = require('node:url').pathToFileURL(__filename).href;" },
  }),
]);
chmodSync(`${root}dist/cli.js`, 0o755);
