import { type ChildProcess, execFile, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { chownSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import pg from 'pg';

// It does without Vitest, so that benchmarks can use it too.

const INSTALLED = '/usr/lib/postgresql';
export const POSTGRES_PASSWORD = 'k7Qe2-never-logged';

export interface PostgresOptions {
  /** Left out: one that the system picks. A test that restarts the server gives one from `freePort`. */
  port?: number;
  /** Left out, nothing is synced, which survives a kill of the server but not of the machine. */
  durable?: boolean;
  /** The paths of PEM files. */
  tls?: { cert: string; key: string };
}

export interface PostgresServer {
  port: number;
  /** Of the superuser `tester`, and the database `postgres`. */
  url: string;
  /** Runs SQL on a connection of its own, and gives the rows of the last statement as `pg` reads them. */
  query(sql: string, values?: unknown[]): Promise<pg.QueryResultRow[]>;
  /** Shuts it down cleanly, and keeps its data. */
  stop(): Promise<void>;
  /** Ends all its processes with no checkpoint, so that the next start is a crash recovery. */
  kill(): Promise<void>;
  start(): Promise<void>;
  /** Ends it, and deletes its data. */
  remove(): Promise<void>;
}

/** A PostgreSQL on loopback, in a scratch folder. The caller removes it. */
export async function startPostgres(options: PostgresOptions = {}): Promise<PostgresServer> {
  const [version] = readdirSync(INSTALLED).sort((a, b) => Number(b) - Number(a));
  const program = (name: string): string => join(INSTALLED, version, 'bin', name);
  const folder = mkdtempSync(join(tmpdir(), 'contraflow-postgres-'));
  const data = join(folder, 'data');
  // It refuses to run as root.
  const idOf = (flag: string): number => Number(execFileSync('id', [flag, 'postgres']));
  const owner = process.getuid?.() === 0 ? { uid: idOf('-u'), gid: idOf('-g') } : undefined;
  const owned = (path: string): string => {
    if (owner) chownSync(path, owner.uid, owner.gid);
    return path;
  };
  const file = (name: string, content: string | Buffer): string => {
    writeFileSync(join(folder, name), content, { mode: 0o600 });
    return owned(join(folder, name));
  };
  const how = { ...owner, cwd: owned(folder) };
  const access = ['-U', 'tester', '-A', 'scram-sha-256', '--pwfile', file('password', POSTGRES_PASSWORD)];
  await promisify(execFile)(program('initdb'), ['-D', data, ...access, '-E', 'UTF8', '--no-locale', '--no-sync'], how);

  const { port = await anyPort(), durable, tls } = options;
  const settings = [`port=${port}`, 'listen_addresses=127.0.0.1', 'unix_socket_directories='];
  if (!durable) settings.push('fsync=off');
  if (tls) {
    const [cert, key] = [file('cert.pem', readFileSync(tls.cert)), file('key.pem', readFileSync(tls.key))];
    settings.push('ssl=on', `ssl_cert_file=${cert}`, `ssl_key_file=${key}`);
  }
  const url = `postgres://tester:${POSTGRES_PASSWORD}@127.0.0.1:${port}/postgres`;
  let child: ChildProcess | undefined;
  const end = async (signal: NodeJS.Signals): Promise<void> => {
    if (child?.kill(signal)) await once(child, 'exit');
  };
  const abandon = (): void => void child?.kill('SIGQUIT');
  process.on('exit', abandon);

  const server: PostgresServer = {
    port,
    url,
    async query(sql, values) {
      const client = new pg.Client(url).on('error', () => {});
      await client.connect();
      const results = await client.query(sql, values).finally(() => client.end());
      return [results].flat().at(-1)?.rows ?? [];
    },
    stop: () => end('SIGINT'),
    kill: () => end('SIGQUIT'),
    start() {
      const args = ['-D', data, ...settings.flatMap((setting) => ['-c', setting])];
      child = spawn(program('postgres'), args, { ...how, stdio: ['ignore', 'ignore', 'pipe'] });
      return ready(child);
    },
    async remove() {
      await server.kill();
      process.off('exit', abandon);
      rmSync(folder, { recursive: true, force: true });
    },
  };
  await server.start();
  return server;
}

function ready(child: ChildProcess): Promise<void> {
  let log = '';
  return new Promise((resolve, reject) => {
    child.stderr?.on('data', (chunk) => {
      log = log.slice(-4000) + chunk;
      if (log.includes('ready to accept connections')) resolve();
    });
    child.on('error', reject).on('exit', () => reject(new Error(`PostgreSQL did not start:\n${log}`)));
  });
}

async function anyPort(): Promise<number> {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}
