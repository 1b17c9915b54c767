// Bundles the browser app into dist/dashboard/, with the licences of the libraries that it then holds.
import { writeFileSync } from 'node:fs';
import { build } from 'esbuild';
import { licencesOf } from './licences.mjs';

export async function buildDashboard(root) {
  const built = await build({
    absWorkingDir: root,
    entryPoints: { app: 'dashboard/main.tsx', index: 'dashboard/index.html', icon: 'dashboard/icon.svg' },
    outdir: 'dist/dashboard',
    bundle: true,
    minify: true,
    format: 'esm',
    target: 'es2022',
    loader: { '.html': 'copy', '.svg': 'copy', '.png': 'dataurl' },
    metafile: true,
  });
  writeFileSync(`${root}dist/dashboard/licences.txt`, licencesOf(root, built));
}
