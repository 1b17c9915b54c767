// Installs the package as users do, from a tarball and from a git URL, and tries the demo and a new project.
// The two must install the same files, so what works with one works with the other.
// Build first: the tarball is made from dist/ as it stands, or, with a file as the argument, once that exists.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { hash } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join, relative } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath, pathToFileURL } from 'node:url';

const root = fileURLToPath(new URL('..', import.meta.url));
const work = mkdtempSync(join(tmpdir(), 'contraflow-package-'));
const INSTALL = ['npm', 'install', '--prefer-offline', '--no-audit', '--no-fund'];
const CONTRAFLOW = 'node_modules/.bin/contraflow';
// The caller's settings must not point a command at their runtime, nor `npm run` lend the checkout's programs.
const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith('CONTRAFLOW_')));
env.PATH = env.PATH.replace(/[^:]*node_modules\/\.bin:/g, '');

const running = new Set();
process.on('exit', () => {
  for (const child of running) child.kill('SIGKILL');
  // Deleting three installs takes seconds, for which nobody need wait.
  spawn('rm', ['-rf', work], { detached: true, stdio: 'ignore' });
});

function start(cwd, program, ...args) {
  const child = spawn(program, args, { cwd, env, stdio: ['ignore', 'pipe', 'pipe'], timeout: 400_000 });
  running.add(child);
  let output = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (chunk) => (output += chunk));
  const failure = (what) => `${[program, ...args].join(' ')} ${what}, in ${cwd}:\n${output}`;
  const ended = once(child, 'close').then(([code]) => {
    running.delete(child);
    assert.equal(code, 0, failure('failed'));
    return output;
  });
  const prints = async (pattern) => {
    for (const deadline = Date.now() + 120_000; !pattern.test(output); await sleep(50)) {
      assert(running.has(child) && Date.now() < deadline, failure(`did not print ${pattern}`));
    }
  };
  return { ended, prints, stop: () => child.kill('SIGTERM') && ended };
}

const run = (...command) => start(...command).ended;

async function tarball(built = process.argv[2]) {
  while (built && !existsSync(built)) await sleep(100);
  assert(existsSync(join(root, 'dist/types')), 'Run `npm run build` first');
  await run(root, 'npm', 'pack', '--ignore-scripts', '--pack-destination', work);
  return join(
    work,
    readdirSync(work).find((name) => name.endsWith('.tgz')),
  );
}

/** A repository of the files as they stand, committed or not. */
async function gitUrl() {
  const repository = join(work, 'contraflow.git');
  await run(work, 'git', 'init', '--bare', repository);
  const git = ['git', '--git-dir', repository, '--work-tree', root, '-c', 'user.name=check', '-c', 'user.email='];
  await run(root, ...git, 'add', '--all');
  await run(root, ...git, 'commit', '--no-gpg-sign', '--message', 'Snapshot');
  return `git+${pathToFileURL(repository)}`;
}

async function checkDemo(folder) {
  const demo = start(folder, CONTRAFLOW, 'demo', '--port', '0', '--broker-port', '0');
  await demo.prints(/roads: \d+ free/);
  await demo.stop();
}

async function checkProject(folder) {
  // Not inside `folder`, whose node_modules would make up for anything that the project lacks.
  const project = `${folder}-project`;
  await run(folder, CONTRAFLOW, 'init', project);
  await run(project, ...INSTALL);
  assert.match(await run(project, 'npm', 'test'), /pass 1\b/);
  await run(project, 'npm', 'run', 'typecheck', '--', '--skipLibCheck', 'false');

  const workflow = readFileSync(join(project, 'fleet.yaml'), 'utf8');
  assert(existsSync(join(project, /\$schema=(.+)/.exec(workflow)[1])), 'The linked JSON Schema is not shipped');
  const port = await freePort();
  writeFileSync(join(project, 'fleet.yaml'), `${workflow}broker: { port: ${port} }\n`);
  const runtime = start(project, CONTRAFLOW, 'run', 'fleet.yaml', '--watch', '--port', '0');
  await runtime.prints(/The API is listening/);
  await run(project, 'npm', 'run', 'drive', '--', '--url', `mqtt://127.0.0.1:${port}`, '--speed', '2000');
  // The sum of its legs on a sphere.
  await runtime.prints(/"vehicle":"van-1","metres":5924/);
  await runtime.stop();
}

async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return port;
}

const passed = (what) => () => console.log(`${what} (at ${Math.round(process.uptime())} s)`);

async function install(name, source) {
  const folder = join(work, name);
  mkdirSync(folder);
  writeFileSync(join(folder, 'package.json'), '{ "private": true }\n');
  await run(folder, ...INSTALL, await source).then(passed(`installed from ${name}`));
  return folder;
}

/** The hash of each file of the installed package. */
function filesIn(folder) {
  const entries = readdirSync(join(folder, 'node_modules/contraflow'), { recursive: true, withFileTypes: true });
  const paths = entries.filter((entry) => entry.isFile()).map((entry) => join(entry.parentPath, entry.name));
  return Object.fromEntries(paths.map((path) => [relative(folder, path), hash('sha1', readFileSync(path))]));
}

const [fromTarball, fromGit] = [install('tarball', tarball()), install('git', gitUrl())];
await Promise.all([
  fromTarball.then(checkProject).then(passed('a new project passes its test, type-checks and runs')),
  fromGit.then(checkDemo).then(passed('the demo gives results')),
]);
assert.deepEqual(filesIn(await fromGit), filesIn(await fromTarball), 'The two installs differ. Is dist/ up to date?');
passed('both installs have the same files')();
