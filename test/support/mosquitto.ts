import { type ChildProcess, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir, userInfo } from 'node:os';
import { delimiter, join } from 'node:path';
import { freePort, until } from './scratch.js';

export interface MosquittoOptions {
  /** User names and passwords. Left out: anyone may connect. */
  users?: Record<string, string>;
  /** The text of an access control file. */
  acl?: string;
  tls?: { cert: string; key: string; ca?: string };
  webSocket?: boolean;
  /** More lines for mosquitto.conf. */
  config?: string[];
}

export interface Mosquitto {
  url: string;
  port: number;
  stop(): Promise<void>;
  /** Keeps the port and the sessions. `whileDown` runs between the stop and the start. */
  restart(whileDown?: () => Promise<unknown>): Promise<void>;
}

/** A Mosquitto on a free loopback port, with no queue limit. The caller stops it. */
export async function startMosquitto(options: MosquittoOptions = {}): Promise<Mosquitto> {
  const folder = mkdtempSync(join(tmpdir(), 'contraflow-mosquitto-'));
  const port = await freePort();
  const file = (name: string, text: string): string => {
    writeFileSync(join(folder, name), text, { mode: 0o600 });
    return join(folder, name);
  };
  const { users, acl, tls, webSocket, config = [] } = options;
  // Started by root, it would become a user who cannot read these files.
  const lines = [`user ${userInfo().username}`, 'max_queued_messages 0', `allow_anonymous ${!users}`];
  lines.push('persistence true', `persistence_location ${folder}/`, 'log_dest stderr', 'set_tcp_nodelay true');
  if (users) {
    const passwords = file('passwords', '');
    for (const user of Object.entries(users)) execFileSync('mosquitto_passwd', ['-b', passwords, ...user]);
    lines.push(`password_file ${passwords}`);
  }
  if (acl) lines.push(`acl_file ${file('acl', acl)}`);
  // Mosquitto 2.0.11 does not start with a WebSocket listener alone.
  if (webSocket) lines.push(`listener ${await freePort()} 127.0.0.1`);
  lines.push(`listener ${port} 127.0.0.1`);
  if (webSocket) lines.push('protocol websockets', 'socket_domain ipv4');
  if (tls) lines.push(`certfile ${tls.cert}`, `keyfile ${tls.key}`);
  if (tls?.ca) lines.push(`cafile ${tls.ca}`, 'require_certificate true');
  const configFile = file('mosquitto.conf', `${[...lines, ...config].join('\n')}\n`);

  let child = await launch(configFile);
  const halt = async (): Promise<void> => {
    if (child.kill()) await once(child, 'exit');
  };
  return {
    url: `${webSocket ? 'ws' : 'mqtt'}${tls ? 's' : ''}://127.0.0.1:${port}`,
    port,
    async stop() {
      await halt();
      rmSync(folder, { recursive: true, force: true });
    },
    async restart(whileDown) {
      await halt();
      await whileDown?.();
      child = await launch(configFile);
    },
  };
}

async function launch(configFile: string): Promise<ChildProcess> {
  const env = { ...process.env, PATH: `${process.env.PATH}${delimiter}/usr/sbin` };
  const child = spawn('mosquitto', ['-c', configFile], { env, stdio: ['ignore', 'ignore', 'pipe'] });
  let log = '';
  child.stderr.on('data', (chunk) => {
    log = (log + chunk).slice(-4000);
  });
  await once(child, 'spawn');
  await until(() => {
    if (child.exitCode !== null) throw new Error(`Mosquitto did not start:\n${log}`);
    return / running/.test(log);
  }, 'Mosquitto to start');
  return child;
}
