import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';

/** The files at or below these paths that match, read as one character a byte. */
export function filesMatching(pattern: RegExp, ...paths: string[]): string[] {
  return paths
    .flatMap((path) =>
      statSync(path).isDirectory()
        ? readdirSync(path, { recursive: true, encoding: 'utf8' }).map((name) => join(path, name))
        : [path],
    )
    .filter(
      (path) => statSync(path, { throwIfNoEntry: false })?.isFile() && pattern.test(readFileSync(path, 'latin1')),
    );
}
