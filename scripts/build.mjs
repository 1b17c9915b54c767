// Bundles the entry points into dist/. Each thread starts from one file, which halves its start time.
import { chmodSync, existsSync, rmSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';

const root = fileURLToPath(new URL('..', import.meta.url));
const present = (entries) => Object.fromEntries(Object.entries(entries).filter(([, path]) => existsSync(root + path)));
const common = { absWorkingDir: root, bundle: true, platform: 'node', target: 'node20', outdir: 'dist' };

rmSync(`${root}dist/chunks`, { recursive: true, force: true });
await Promise.all([
  build({
    ...common,
    entryPoints: present({ index: 'src/index.ts', wiring: 'src/wiring.ts', cli: 'src/cli/main.ts' }),
    format: 'esm',
    packages: 'external',
    splitting: true,
    chunkNames: 'chunks/[name]-[hash]',
  }),
  build({
    ...common,
    entryPoints: present({ worker: 'src/worker.ts', 'checkpoint-thread': 'src/storage/checkpoint-thread.ts' }),
    format: 'cjs',
    outExtension: { '.js': '.cjs' },
    external: ['lmdb', 'msgpackr'],
    define: { 'import.meta.url': '__moduleUrl' },
    banner: { js: "'use strict';const __moduleUrl = require('node:url').pathToFileURL(__filename).href;" },
  }),
]);
if (existsSync(`${root}dist/cli.js`)) chmodSync(`${root}dist/cli.js`, 0o755);
