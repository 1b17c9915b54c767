/** Builds the Java job beside this file into the tools' cache, and runs it as a Flink cluster that stays up. */
import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { copyFileSync, existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { createInterface } from 'node:readline';
import { packageFile } from '../../../src/base/machine.js';
import { tools } from '../../../test/cluster/support/broker.js';
import { workbench } from '../../support/workbench.js';
import { HEAVY_ROUNDS, type JobName, WINDOW_MS } from '../jobs.js';

const SOURCES = packageFile('loadtest', 'peers', 'flink');
const RESOLVE = 'org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath';
const JVM_FLAGS = [
  // The collector that spends least CPU, with a heap large enough that it seldom runs.
  '-XX:+UseParallelGC',
  '-Xms1g',
  '-Xmx1g',
  '--add-opens=java.base/java.lang=ALL-UNNAMED',
  '--add-opens=java.base/java.util=ALL-UNNAMED',
  '-Dorg.slf4j.simpleLogger.defaultLogLevel=error',
];

export interface Flink {
  pid: number | undefined;
  /** Runs a job to the end of its input. Returns the milliseconds that the JIT spent meanwhile. */
  run(job: JobName, input: string, outputFolder: string): Promise<number>;
  /** Starts a version of the steady count. An earlier one is stopped with a savepoint, from which this one goes on. */
  deploy(outputFolder: string, version: number, keys: number, rate: number): Promise<unknown>;
  /** Stops the steady count, and commits its output. */
  stopJob(): Promise<unknown>;
  end(): Promise<unknown>;
}

/** A folder in the cache that is named for the content of `files`, and that `make` fills once. */
function cached(kind: string, files: string[], make: (folder: string) => void): string {
  const hash = createHash('sha256');
  for (const file of files) hash.update(readFileSync(file));
  const folder = join(tools, 'flink', `${kind}-${hash.digest('hex').slice(0, 12)}`);
  if (existsSync(join(folder, 'complete'))) return folder;
  console.log(`  preparing Flink's ${kind} in ${folder}`);
  mkdirSync(folder, { recursive: true });
  make(folder);
  writeFileSync(join(folder, 'complete'), '');
  return folder;
}

function buildClasspath(): string {
  const pom = join(SOURCES, 'pom.xml');
  const resolved = cached('libraries', [pom], (cwd) => {
    copyFileSync(pom, join(cwd, 'pom.xml'));
    execFileSync('mvn', ['-q', '-B', RESOLVE, '-Dmdep.outputFile=classpath'], { cwd, stdio: 'inherit' });
  });
  const libraries = readFileSync(join(resolved, 'classpath'), 'utf8');
  const java = readdirSync(SOURCES)
    .filter((name) => name.endsWith('.java'))
    .map((name) => join(SOURCES, name));
  const classes = cached('job', [pom, ...java], (folder) => {
    execFileSync('javac', ['-proc:none', '-cp', libraries, '-d', folder, ...java], { stdio: 'inherit' });
  });
  return classes + delimiter + libraries;
}

/** Where Maven or a JDK is missing, the benchmark ends with a note. */
export function flinkOrSkip(): Flink {
  if (['mvn', 'javac'].some((tool) => spawnSync('sh', ['-c', `command -v ${tool}`]).status !== 0)) {
    console.log('  skipped: Flink needs Maven and a JDK of version 17 or later');
    process.exit(0);
  }
  const classpath = buildClasspath();
  // Registered before the folder's removal, so that nothing writes there by then.
  process.on('exit', () => child.kill('SIGKILL'));
  const cwd = workbench({});
  const child = spawn('java', [...JVM_FLAGS, `-Djava.io.tmpdir=${cwd}`, '-cp', classpath, 'Peer'], {
    cwd,
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  const answers = createInterface(child.stdout)[Symbol.asyncIterator]();
  let compilingMs = 0;
  const command = async (...words: (string | number)[]): Promise<number> => {
    child.stdin.write(`${words.join('\t')}\n`);
    const { value = 'it ended' } = await answers.next();
    if (!value.startsWith('done ')) throw new Error(`Flink failed at "${words.join(' ')}": ${value}`);
    const before = compilingMs;
    compilingMs = Number(value.slice('done '.length));
    return compilingMs - before;
  };
  return {
    pid: child.pid,
    run: (job, input, outputFolder) => command('run', job, input, outputFolder, WINDOW_MS, HEAVY_ROUNDS),
    deploy: (...words) => command('deploy', ...words),
    stopJob: () => command('stop'),
    end() {
      child.stdin.end();
      return once(child, 'exit');
    },
  };
}
