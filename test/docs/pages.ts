import { readdirSync, readFileSync } from 'node:fs';

const FENCE = /^( *)```(\w*)\n(.*?)^ *```$/gms;

export const files = [
  'README.md',
  'templates/project/README.md',
  ...readdirSync('docs')
    .filter((name) => name.endsWith('.md'))
    .map((name) => `docs/${name}`),
];

/** A page without its code blocks. */
export const proseOf = (file: string): string => readFileSync(file, 'utf8').replace(FENCE, '');

/** The code blocks of every page; `line` is that of the opening fence. */
export function blocks(language: string) {
  return files.flatMap((file) => {
    const text = readFileSync(file, 'utf8');
    return [...text.matchAll(FENCE)]
      .filter((match) => match[2] === language)
      .map(({ 1: indent, 3: code, index }) => ({
        file,
        line: text.slice(0, index).split('\n').length,
        code: code.replace(new RegExp(`^${indent}`, 'gm'), ''),
      }));
  });
}

/** As GitHub makes them, with a number after a repeated heading. */
export function anchorsOf(file: string): string[] {
  const slugs = [...proseOf(file).matchAll(/^#+ (.*)$/gm)].map(([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\p{L}\d_ -]/gu, '')
      .replaceAll(' ', '-'),
  );
  return slugs.map((slug, index) => {
    const earlier = slugs.slice(0, index).filter((other) => other === slug).length;
    return earlier > 0 ? `${slug}-${earlier}` : slug;
  });
}
