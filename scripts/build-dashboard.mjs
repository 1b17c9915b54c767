// Bundles the browser app into dist/dashboard/, with the licences of the libraries that it then holds.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { build } from 'esbuild';

export async function buildDashboard(root) {
  const { metafile } = await build({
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
  const folders = Object.keys(metafile.inputs).flatMap(
    (file) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(file)?.[0] ?? [],
  );
  const notices = [...new Set(folders)].flatMap((folder) =>
    readdirSync(`${root}${folder}`)
      .filter((file) => /^(licen[cs]e|notice)/i.test(file))
      .map((file) => `${folder.split('node_modules/').at(-1)}\n\n${readFileSync(`${root}${folder}/${file}`, 'utf8')}`),
  );
  writeFileSync(`${root}dist/dashboard/licences.txt`, notices.join('\n\n'));
}
