import { readdirSync, readFileSync } from 'node:fs';

/** The licence of every library that these builds took code from. */
export function licencesOf(root, ...builds) {
  const folders = builds
    .flatMap(({ metafile }) => Object.keys(metafile.inputs))
    .flatMap((file) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(file)?.[0] ?? []);
  const notices = [...new Set(folders)].flatMap((folder) =>
    readdirSync(`${root}${folder}`)
      .filter((file) => /^(licen[cs]e|notice)/i.test(file))
      .map((file) => `${folder.split('node_modules/').at(-1)}\n\n${readFileSync(`${root}${folder}/${file}`, 'utf8')}`),
  );
  return notices.join('\n\n');
}
