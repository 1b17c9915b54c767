/** A real single-node Apache Kafka in KRaft mode, on loopback. scripts/install-kafka.sh fetches it. */
import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { type AddressInfo, connect, createServer } from 'node:net';
import { homedir, tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';

export const tools =
  process.env.CONTRAFLOW_TOOLS ?? join(process.env.XDG_CACHE_HOME ?? join(homedir(), '.cache'), 'contraflow');
/** For NODE_PATH. */
export const clientPath = join(tools, 'rdkafka', 'node_modules');

export interface Broker {
  address: string;
  readonly pid: number | undefined;
  /** Kills it and starts it again on the same data. */
  restart(): Promise<void>;
  stop(): Promise<void>;
}

export function classpath(): string {
  const newest = readdirSync(tools)
    .filter((name) => name.startsWith('kafka-'))
    .sort()
    .at(-1);
  return readFileSync(join(tools, String(newest), 'classpath'), 'utf8');
}

async function freePorts(count: number): Promise<number[]> {
  const servers = Array.from({ length: count }, () => createServer().listen(0, '127.0.0.1'));
  await Promise.all(servers.map((server) => once(server, 'listening')));
  const ports = servers.map((server) => (server.address() as AddressInfo).port);
  await Promise.all(servers.map((server) => once(server.close(), 'close')));
  return ports;
}

/** `protocol` is that of the listener at `address`. */
export async function startKafka(settings: Record<string, string> = {}, protocol = 'PLAINTEXT'): Promise<Broker> {
  const folder = mkdtempSync(join(tmpdir(), 'contraflow-kafka-'));
  const [port, inner, controller] = await freePorts(3);
  const listeners = `CLIENT://127.0.0.1:${port},INNER://127.0.0.1:${inner}`;
  const properties = {
    'process.roles': 'broker,controller',
    'node.id': '1',
    'controller.quorum.voters': `1@127.0.0.1:${controller}`,
    listeners: `${listeners},CONTROLLER://127.0.0.1:${controller}`,
    'advertised.listeners': listeners,
    'listener.security.protocol.map': `CLIENT:${protocol},INNER:PLAINTEXT,CONTROLLER:PLAINTEXT`,
    'inter.broker.listener.name': 'INNER',
    'controller.listener.names': 'CONTROLLER',
    'log.dirs': join(folder, 'data'),
    'auto.create.topics.enable': 'false',
    'offsets.topic.replication.factor': '1',
    'offsets.topic.num.partitions': '1',
    'transaction.state.log.replication.factor': '1',
    'transaction.state.log.min.isr': '1',
    'transaction.state.log.num.partitions': '1',
    'group.initial.rebalance.delay.ms': '0',
    'group.min.session.timeout.ms': '1000',
    'log.cleaner.backoff.ms': '1000',
    'log.cleaner.dedupe.buffer.size': '16000000',
    'broker.session.timeout.ms': '4000',
    'broker.heartbeat.interval.ms': '500',
    ...settings,
  };
  const file = join(folder, 'server.properties');
  writeFileSync(
    file,
    Object.entries(properties)
      .map(([name, value]) => `${name}=${value}\n`)
      .join(''),
  );
  // The quick compiler and the simple collector leave a small machine's cores to the nodes.
  const java = ['-Xmx700m', '-XX:TieredStopAtLevel=1', '-XX:+UseSerialGC', '-cp', classpath()];
  await promisify(execFile)('java', [
    ...java,
    'kafka.tools.StorageTool',
    'format',
    '-t',
    'Y29udHJhZmxvdy10ZXN0cw',
    '-c',
    file,
  ]);

  let child: ChildProcess;
  const launch = async (): Promise<void> => {
    child = spawn('java', [...java, 'kafka.Kafka', file], { stdio: ['ignore', 'ignore', 'pipe'] });
    let log = '';
    child.stderr?.on('data', (chunk) => {
      log += chunk;
    });
    for (const deadline = Date.now() + 120_000; !(await listens(port)); await sleep(100)) {
      if (child.exitCode !== null || Date.now() > deadline) throw new Error(`Kafka did not start:\n${log}`);
    }
  };
  const kill = async (): Promise<void> => {
    if (child.kill('SIGKILL')) await once(child, 'exit');
  };
  process.once('exit', () => child.kill('SIGKILL'));
  await launch();
  return {
    address: `127.0.0.1:${port}`,
    get pid() {
      return child.pid;
    },
    restart: () => kill().then(launch),
    stop: () => kill().then(() => rmSync(folder, { recursive: true, force: true })),
  };
}

function listens(port: number): Promise<boolean> {
  const socket = connect(port, '127.0.0.1');
  return once(socket, 'connect')
    .then(
      () => true,
      () => false,
    )
    .finally(() => socket.destroy());
}
