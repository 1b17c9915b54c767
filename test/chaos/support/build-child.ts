import { build } from 'esbuild';

export default async function buildChild() {
  await build({
    entryPoints: ['test/chaos/child/eager-run.ts'],
    outfile: 'dist/eager-run.js',
    bundle: true,
    platform: 'node',
    format: 'esm',
    packages: 'external',
  });
}
