/** A release, installed beside the project in a folder whose path says nothing of the machine. */
import assert from 'node:assert/strict';
import { execFile, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { homedir, hostname } from 'node:os';
import { join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { gzipSync } from 'node:zlib';
import { at, FAILED_KG, fixes, loads, PARTS, REFUSED_KG, SECRETS } from '../feed.mjs';
import { startReceiver } from '../receiver.mjs';

export const FOLDER = '/tmp/fleet';
const [checkout, output] = process.argv.slice(2, 4).map((path) => resolve(path));
const installed = join(FOLDER, 'node_modules/contraflow');
const entry = join(installed, 'dist/cli.js');

mkdirSync(FOLDER);
process.on('exit', () => rmSync(FOLDER, { recursive: true }));
cpSync(new URL('../project', import.meta.url), FOLDER, { recursive: true });
for (const part of ['dist', 'src/services', 'package.json'])
  cpSync(join(checkout, part), join(installed, part), { recursive: true });
symlinkSync(join(checkout, 'node_modules'), join(installed, 'node_modules'));

export async function until(check) {
  for (let tries = 0; !(await check()); tries++) {
    assert(tries < 2400, `gave up waiting for ${check}`);
    await sleep(50);
  }
}

/** It takes no events, and refuses one weight for good. */
export const failingReceiver = () =>
  startReceiver((path, batch) => {
    if (path === 'events') return 503;
    return batch.some(({ record }) => record.kg === REFUSED_KG) ? 400 : 200;
  });

export const FAULTS = { HOLD_FROM: at(PARTS.backlog), FAIL_AT_KG: FAILED_KG };

export async function launch(args, env) {
  const options = { cwd: FOLDER, env: { ...process.env, ...env } };
  const child = spawn(process.execPath, [entry, ...args, '--port', '0', '--workers', '1'], options);
  process.on('exit', () => child.kill('SIGKILL'));
  let log = '';
  child.stderr.on('data', (text) => {
    log += text;
  });
  await until(() => assert.equal(child.exitCode, null, log) || log.includes('The API is listening'));
  const { url, token } = JSON.parse(readFileSync(join(FOLDER, '.contraflow/api.json'), 'utf8'));
  const request = (path, init) => fetch(url + path, { ...init, headers: { authorization: `Bearer ${token}` } });
  await until(async () => (await request('/readyz')).ok);
  const status = async () => (await (await request('/api/v1/status')).json()).workflows[0];
  const post = async (source, records) =>
    assert((await request(`/ingest/fleet/${source}`, { method: 'POST', body: JSON.stringify(records) })).ok);
  return {
    status,
    post,
    send: (from, to) => post('loads', loads(from, to)).then(() => post('vans', fixes(from, to))),
    /** Until the counts of all fixes before this second are in their file, and the weights have left. */
    processed: (second) =>
      until(async () => {
        const sinks = Object.fromEntries((await status()).sinks.map((sink) => [sink.name, sink]));
        const counts = readFileSync(join(FOLDER, 'counts.ndjson'), { encoding: 'utf8', flag: 'a+' });
        return counts.split('\n').length > fixes(0, second).length && !sinks.weights.pending && !sinks.counts.pending;
      }),
    cli: (...command) => promisify(execFile)(process.execPath, [entry, ...command], options),
    stop: (signal) => child.kill(signal) && once(child, 'exit'),
  };
}

/** The first part of the feed, with a message that has no time, between two live changes that no file holds. */
export async function beginWork(run) {
  await run.cli('insert', 'cleaning', 'cleaning', '--from', 'gate', '--before', 'trips', '--no-trial');
  await run.post('vans', [{ vehicle: 'van-1' }]);
  await run.send(PARTS.checkpointed, PARTS.processed);
  await run.processed(PARTS.processed);
  const params = JSON.stringify({ depot: 'south', apiToken: SECRETS.live });
  await run.cli('deploy', 'counter', 'counter.js', '--params', params, '--no-trial');
}

function checkNeutral(bytes) {
  for (const text of [checkout, output, homedir(), hostname()]) assert(!bytes.includes(text), `it holds ${text}`);
}

/** Packs these files of the project's folder. */
export function save(name, files) {
  const tar = execFileSync('tar', ['-c', '--sort=name', '--owner=0', '--group=0', '--numeric-owner', ...files], {
    cwd: FOLDER,
    maxBuffer: Infinity,
  });
  checkNeutral(tar);
  mkdirSync(output, { recursive: true });
  writeFileSync(join(output, `${name}.tar.gz`), gzipSync(tar, { level: 9 }));
}
