import { readFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { pathToFileURL } from 'node:url';
import type { Loader, Plugin } from 'esbuild';

/** In a bundle, each file's `import.meta.url` and `__dirname` still name that file, so it finds the data beside it. */
export const ownLocation: Plugin = {
  name: 'own-location',
  setup(build): void {
    build.onLoad({ filter: /\.[cm]?[jt]s$/, namespace: 'file' }, async ({ path }) => {
      const source = await readFile(path, 'utf8');
      if (!/import\.meta|__dirname|__filename/.test(source)) return undefined;
      const [url, filename, folder] = [pathToFileURL(path).href, path, dirname(path)].map((text) =>
        JSON.stringify(text),
      );
      const define = {
        'import.meta': `{"url":${url},"filename":${filename},"dirname":${folder}}`,
        __filename: filename,
        __dirname: folder,
      };
      const loader: Loader = path.endsWith('ts') ? 'ts' : 'js';
      const options = { loader, define, sourcefile: pathToFileURL(path).href, sourcemap: 'inline' as const };
      // A file with faults goes to the build as it is, which reports them at their true lines.
      const result = await build.esbuild.transform(source, options).catch(() => undefined);
      return result && { contents: result.code, loader: 'js' };
    });
  },
};
