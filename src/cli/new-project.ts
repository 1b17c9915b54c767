/** Writes the project that `init` makes: the template, a package.json, and a copy of Contraflow. */

import { execSync } from 'node:child_process';
import {
  cpSync,
  existsSync,
  lstatSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, dirname, join, resolve } from 'node:path';
import { ContraflowError, messageOf } from '../base/errors.js';
import { packageFile } from '../base/machine.js';
import { usageError } from './options.js';

interface Manifest {
  version: string;
  files: string[];
  engines: Record<string, string>;
  dependencies: Record<string, string>;
  devDependencies: Record<string, string>;
}

const manifest: Manifest = JSON.parse(readFileSync(packageFile('package.json'), 'utf8'));
const tarballName = `contraflow-${manifest.version}.tgz`;

const TEMPLATE = packageFile('templates/project');
const DRIVE = 'drive.capture';
const VENDORED = `vendor/${tarballName}`;
/** A new repository often has these, and the project works with any. */
const OPTIONAL = ['README.md', '.gitignore'];

/** Writes nothing unless it can write all that the project needs. */
export function createProject(dir: string): { folder: string; files: string[] } {
  const folder = resolve(dir);
  const makers = new Map<string, () => string | Buffer>([
    ...templateFiles(),
    [DRIVE, recentDrive],
    ['package.json', () => packageJson(basename(folder))],
    [VENDORED, packOwnPackage],
  ]);
  const notFolder = [folder, ...[...makers.keys()].map((name) => dirname(join(folder, name)))].find(
    (path) => existsSync(path) && !statSync(path).isDirectory(),
  );
  if (notFolder) refuse(`${notFolder} is a file, not a folder`);
  const taken = [...makers.keys()].filter((name) => lstatSync(join(folder, name), { throwIfNoEntry: false }));
  const clashes = taken.filter((name) => !OPTIONAL.includes(name));
  if (clashes.length > 0) refuse(`${folder} already has ${clashes.join(', ')}`);

  const files = [...makers]
    .filter(([name]) => !taken.includes(name))
    .map(([name, make]) => ({ name, content: make() }));
  for (const { name, content } of files) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content, { flag: 'wx' });
  }
  return { folder, files: files.map(({ name }) => name).sort() };
}

function refuse(cause: string): never {
  throw usageError(`${cause}, so nothing was written`, 'Name a new folder: contraflow init my-fleet');
}

function templateFiles(): [string, () => Buffer][] {
  const names = readdirSync(TEMPLATE, { recursive: true, encoding: 'utf8' });
  return (
    names
      .filter((name) => statSync(join(TEMPLATE, name)).isFile())
      // npm leaves a .gitignore out of a package.
      .map((name) => [name === 'gitignore' ? '.gitignore' : name, () => readFileSync(join(TEMPLATE, name))])
  );
}

/** The recording is dated to end now, so that the dashboard shows its vans as current. */
function recentDrive(): string {
  const [text, times] = [readFileSync(join(TEMPLATE, DRIVE), 'utf8'), /\d{4}-[\d-]+T[\d:]+Z/g];
  const shift = Date.now() - Date.parse(text.match(times)?.at(-1) as string);
  return text.replace(times, (time) => new Date(Date.parse(time) + shift).toISOString().replace(/\.\d+/, ''));
}

function packageJson(folderName: string): string {
  const name =
    folderName
      .toLowerCase()
      .match(/[a-z\d]+/g)
      ?.join('-') ?? 'fleet';
  const { typescript, '@types/node': nodeTypes } = manifest.devDependencies;
  const content = {
    name: name === 'contraflow' ? 'fleet' : name,
    private: true,
    type: 'module',
    engines: manifest.engines,
    scripts: {
      start: 'contraflow run fleet.yaml --watch',
      drive: 'contraflow publish drive.capture --url mqtt://127.0.0.1:1883 --speed 100',
      dashboard: 'contraflow dashboard',
      test: 'node --test',
      typecheck: 'tsc',
      contraflow: 'contraflow',
    },
    dependencies: { contraflow: `file:${VENDORED}`, rxjs: manifest.dependencies.rxjs },
    devDependencies: { '@types/node': nodeTypes, typescript },
  };
  return `${JSON.stringify(content, null, 2)}\n`;
}

/** No registry has this copy of Contraflow, and its own folder may be as short-lived as npx's cache. */
function packOwnPackage(): Buffer {
  const stage = mkdtempSync(join(tmpdir(), 'contraflow-pack-'));
  try {
    for (const entry of [...manifest.files, 'README.md', 'LICENSE'].filter((name) => existsSync(packageFile(name)))) {
      cpSync(packageFile(entry), join(stage, entry), { recursive: true });
    }
    // npm 10 runs `prepare` even when told not to, and an installed copy has nothing to build from.
    writeFileSync(join(stage, 'package.json'), JSON.stringify({ ...manifest, scripts: undefined }, null, 2));
    execSync('npm pack --offline --loglevel=error --pack-destination=.', { cwd: stage, stdio: 'pipe' });
    return readFileSync(join(stage, tarballName));
  } catch (error) {
    throw new ContraflowError('INTERNAL', {
      message: `Contraflow cannot be packed for the project: ${messageOf(error).trim()}`,
      hint: 'Is npm on the PATH?',
    });
  } finally {
    rmSync(stage, { recursive: true, force: true });
  }
}
