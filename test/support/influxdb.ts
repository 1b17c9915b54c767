import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { freePort, until } from './scratch.js';

export const ADMIN = { username: 'admin', password: 'adm1n-p@ss:word' };

export interface Influxdb {
  url: string;
  /** Runs InfluxQL as the administrator. Gives each row with its tags, and with its time as RFC 3339. */
  query(statement: string, database?: string): Promise<Record<string, unknown>[]>;
  /** Keeps the port and the data. `whileDown` runs between the stop and the start. */
  restart(whileDown: () => Promise<unknown>): Promise<void>;
  stop(): Promise<void>;
}

/** An InfluxDB 1 on free loopback ports, which asks for a password and reports to nobody. The caller stops it. */
export async function startInfluxdb(): Promise<Influxdb> {
  const folder = mkdtempSync(join(tmpdir(), 'contraflow-influxdb-'));
  const address = `127.0.0.1:${await freePort()}`;
  const url = `http://${address}`;
  const config = join(folder, 'influxdb.conf');
  // Debian's build has its own name for the first setting.
  const lines = [
    'reporting-disabled = true',
    'reporting-enabled = false',
    `bind-address = "127.0.0.1:${await freePort()}"`,
  ];
  lines.push('[meta]', `dir = "${folder}/meta"`, '[data]', `dir = "${folder}/data"`, `wal-dir = "${folder}/wal"`);
  lines.push('[monitor]', 'store-enabled = false', '[http]', `bind-address = "${address}"`, 'auth-enabled = true');
  writeFileSync(config, `${lines.join('\n')}\n`);

  let child: ChildProcess;
  const launch = async (): Promise<void> => {
    child = spawn('influxd', ['run', '-config', config], { stdio: ['ignore', 'ignore', 'pipe'] });
    let log = '';
    child.stderr?.on('data', (chunk) => {
      log = (log + chunk).slice(-4000);
    });
    await once(child, 'spawn');
    await until(async () => {
      if (child.exitCode !== null) throw new Error(`InfluxDB did not start:\n${log}`);
      return (await fetch(`${url}/ping`).catch(() => undefined))?.ok;
    }, 'InfluxDB to start');
  };
  const halt = async (): Promise<void> => {
    if (child.kill('SIGKILL')) await once(child, 'exit');
  };
  const query: Influxdb['query'] = async (q, db = '') => {
    const body = new URLSearchParams({ q, db });
    const headers = { authorization: `Basic ${btoa(`${ADMIN.username}:${ADMIN.password}`)}` };
    const { results, error } = await (await fetch(`${url}/query`, { method: 'POST', body, headers })).json();
    if (error) throw new Error(error);
    return (results[0].series ?? []).flatMap(({ columns, values }) =>
      values.map((row) =>
        Object.fromEntries(columns.map((name, at) => [name, row[at]]).filter(([, it]) => it !== null)),
      ),
    );
  };

  await launch();
  await query(`CREATE USER ${ADMIN.username} WITH PASSWORD '${ADMIN.password}' WITH ALL PRIVILEGES`);
  return {
    url,
    query,
    async restart(whileDown) {
      await halt();
      await whileDown();
      await launch();
    },
    async stop() {
      await halt();
      rmSync(folder, { recursive: true, force: true });
    },
  };
}
