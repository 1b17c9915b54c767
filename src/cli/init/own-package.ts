/** This copy of Contraflow, as a tarball. No registry has it, and its own folder may be as short-lived as npx's cache. */
import { execSync } from 'node:child_process';
import { cpSync, existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { ContraflowError, messageOf } from '../../base/errors.js';
import { packageFile } from '../../base/machine.js';

interface Manifest {
  version: string;
  files: string[];
  engines: Record<string, string>;
  dependencies: Record<string, string>;
  devDependencies: Record<string, string>;
}

export const manifest: Manifest = JSON.parse(readFileSync(packageFile('package.json'), 'utf8'));
export const tarballName = `contraflow-${manifest.version}.tgz`;

export function packOwnPackage(): Buffer {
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
