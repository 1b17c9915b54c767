/**
 * `npm run bench -- [NAME...]`. Every file in benchmarks/ is a script that checks its output and then calls `report`.
 * Each runs in a process of its own, so that none inherits another's heap or warm code.
 */
import { spawnSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { availableParallelism, cpus } from 'node:os';
import { basename } from 'node:path';
import { build } from 'esbuild';
import { packageFile } from '../src/base/machine.js';

const TIME_LIMIT_MS = 900_000;

const known = readdirSync(packageFile('loadtest', 'benchmarks'))
  .filter((file) => file.endsWith('.ts'))
  .map((file) => basename(file, '.ts'));
const asked = process.argv.slice(2);
const unknown = asked.find((name) => !known.includes(name));
if (unknown !== undefined) {
  console.error(`There is no benchmark "${unknown}". Choose from: ${known.join(', ')}.`);
  process.exit(2);
}

console.log(`${availableParallelism()} cores of ${cpus()[0]?.model}, Node ${process.versions.node}`);
for (const name of asked.length > 0 ? asked : known) {
  console.log(`\n${name}`);
  const outfile = packageFile('dist', 'benchmarks', `${name}.js`);
  const entryPoints = [packageFile('loadtest', 'benchmarks', `${name}.ts`)];
  await build({ entryPoints, outfile, bundle: true, platform: 'node', format: 'esm', packages: 'external' });
  const { status, error } = spawnSync(process.execPath, [...process.execArgv, outfile], {
    stdio: 'inherit',
    timeout: TIME_LIMIT_MS,
  });
  if (error) console.error(error.message);
  if (status !== 0) process.exitCode = 1;
}
