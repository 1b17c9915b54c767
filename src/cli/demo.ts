/** The `demo` command: an ordinary run of configs/traffic.yaml, with a town and a screen attached over MQTT. */

import '../app/connectors.js';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { connectAsync } from 'mqtt';
import { readAccess, signInLink } from '../api/access.js';
import { vehicleIn } from '../api/fleet/fields.js';
import { wordingOf } from '../api/fleet/wording.js';
import { packageFile } from '../base/machine.js';
import { printable } from '../base/redaction.js';
import { driveFleet } from '../demo/drive.js';
import { createFleet, type Fleet } from '../demo/fleet.js';
import { connectPublisher } from '../mqtt/publisher.js';
import { loadWorkflow } from '../runtime/load/load-workflow.js';
import type { Runtime, WorkflowStatus } from '../runtime/public/handles.js';
import { createLogger, type LogDestination } from '../telemetry/create-logger.js';
import type { WorkflowSpec } from '../workflow/spec.js';
import { DEFAULT_HOST, DEFAULT_PORT } from './options.js';
import { counted, print, shellWord, table } from './output.js';
import { freePort, serve } from './serve.js';
import { summaryLines } from './status-text.js';

// Each thread costs memory, and the demo's services wait far more than they compute.
const WORKERS = 1;

export interface DemoOptions {
  duration?: number;
  vehicles: number;
  seed: number;
  port?: number;
  brokerPort?: number;
  dataDir?: string;
}

export async function runDemo(options: DemoOptions, stopping: AbortSignal): Promise<void> {
  const dataDir = options.dataDir === undefined ? temporaryFolder() : resolve(options.dataDir);
  const spec = await demoWorkflow();
  const { host } = spec.broker;
  const port = options.brokerPort || (await freePort(host, options.brokerPort ?? spec.broker.port));
  const screen = new Screen();
  const { runtime, url, stop } = await serve({
    workflows: [{ ...spec, broker: { ...spec.broker, port } }],
    dataDir,
    workers: WORKERS,
    log: createLogger('warn', screen.log),
    host: DEFAULT_HOST,
    port: options.port ?? DEFAULT_PORT,
    orFreePort: options.port === undefined,
  });
  const brokerUrl = `mqtt://${host}:${port}`;
  // This stays above the frames and is never redrawn, so that it can be selected.
  print([
    `Contraflow demo: up to ${options.vehicles} vehicles publish to ${brokerUrl}. The API is at ${url}.`,
    'A rush hour builds within the first minute: roads congest and the pool of speed-limits grows. Ctrl-C stops.',
    '',
    'To swap harsh-driving for version 2 while it runs, paste this into a second terminal:',
    '',
    `  ${deployCommandLine(dataDir)}`,
    '',
  ]);
  // Not through `print`, which would hide the token.
  process.stdout.write(`Dashboard: ${signInLink(url, readAccess(dataDir).token as string)}\n\n`);
  try {
    await show(runtime, brokerUrl, screen, options, stopping);
  } finally {
    await stop();
  }
  print(['', ...summaryLines(runtime.workflow().status())]);
}

async function demoWorkflow(): Promise<WorkflowSpec> {
  // A rush that lasts a minute needs shorter windows than a real one.
  const env = { TRAFFIC_WINDOW: '5s', TRAFFIC_HALF_LIFE: '5s' };
  const { spec: traffic } = await loadWorkflow(packageFile('configs/traffic.yaml'), env);
  const { spec: extras } = await loadWorkflow(packageFile('configs/demo-extras.yaml'), env);
  return {
    ...traffic,
    services: { ...traffic.services, ...extras.services },
    sinks: { ...traffic.sinks, ...extras.sinks },
  };
}

async function show(
  runtime: Runtime,
  brokerUrl: string,
  screen: Screen,
  { seed, vehicles, duration = Infinity }: DemoOptions,
  stopping: AbortSignal,
): Promise<void> {
  // The screen reads the results from the broker, as any other subscriber could.
  const subscriber = await connectAsync(brokerUrl, { reconnectPeriod: 0 });
  // A broker that goes away also stops the fleet, which reports it.
  subscriber.on('error', () => {}).on('message', (topic, payload) => screen.noteResult(topic, payload));
  await subscriber.subscribeAsync(['alerts/#', 'incidents/#', 'traffic/#']);
  const publisher = await connectPublisher(brokerUrl);
  const fleet = createFleet({ seed, vehicles, start: Date.now() });
  const redraw = setInterval(() => screen.draw(fleet, runtime.workflow().status()), 1000);
  try {
    const over = (): boolean => stopping.aborted || Date.now() - fleet.start >= duration;
    await Promise.race([driveFleet(fleet, publisher, over), runtime.finished]);
    await publisher.end();
  } finally {
    clearInterval(redraw);
    await subscriber.endAsync();
  }
}

/** It depends on neither the other terminal's folder, nor its PATH, nor its environment. */
function deployCommandLine(dataDir: string): string {
  const version2 = packageFile('configs/services/harsh-driving-v2.ts');
  // PowerShell and cmd disagree on how to call a quoted program.
  const node = process.platform === 'win32' ? 'node' : process.execPath;
  const words = [node, packageFile('dist/cli.js'), 'deploy', 'harsh-driving', version2];
  return [...words, '--data-dir', dataDir].map(shellWord).join(' ');
}

function temporaryFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), 'contraflow-demo-'));
  process.on('exit', () => rmSync(folder, { recursive: true, force: true, maxRetries: 3 }));
  return folder;
}

const ALERTS_SHOWN = 3;
const LONGEST_BAR = 12;
const ROAD_LIFETIME_MS = 8000;
const LEVELS = ['free', 'slow', 'congested', 'jammed'];

/** Shows the status and the results. It is redrawn in place on a terminal, and is plain lines in a pipe. */
class Screen {
  /** A line of the log clears the frame, which is drawn again below it. */
  readonly log: LogDestination = {
    isTTY: process.stderr.isTTY,
    write: (line) => {
      if (this.drawnRows > 0) this.replaceFrame([]);
      process.stderr.write(line);
    },
  };
  /** By topic. A road is one direction of a cell. */
  private readonly roads = new Map<string, { seenAt: number; level: unknown }>();
  private alerts: string[] = [];
  private drawnRows = 0;

  noteResult(topic: string, payload: Buffer): void {
    const result = parse(payload);
    if (topic.startsWith('traffic/')) this.roads.set(topic, { seenAt: Date.now(), level: result.level });
    else if (result.phase !== 'end') this.alerts.push(printable(alertLine(topic, result)));
  }

  draw(fleet: Fleet, workflow: WorkflowStatus): void {
    const seconds = ((Date.now() - fleet.start) / 1000).toFixed(0).padStart(3);
    const traffic = fleet.rushAt(Date.now()) > 0.1 ? 'rush hour' : 'quiet';
    const rate = Math.round(workflow.sources[0].rate);
    const headline = `${seconds} s  ${traffic.padEnd(9)}  ${rate} msg/s, ${workflow.backlog} waiting`;
    if (process.stdout.isTTY && process.env.TERM !== 'dumb') this.drawFrame(headline, workflow);
    else this.printLines(headline, workflow);
  }

  private printLines(headline: string, { services }: WorkflowStatus): void {
    const roads = this.roadCounts();
    const pools = services
      .filter(({ version, replicas }) => replicas > 1 || version !== '1')
      .map(({ name, version, replicas }) => `${name} v${version} x${replicas}`);
    const facts = [headline, ...(roads ? [`roads: ${roads}`] : []), ...pools];
    print([printable(facts.join('  ')), ...this.alerts.splice(0).map((line) => `alert ${line}`)]);
  }

  private drawFrame(headline: string, { services, deadLetters }: WorkflowStatus): void {
    this.alerts = this.alerts.slice(-ALERTS_SHOWN);
    const rows = services.map((it) => {
      const bar = `${'█'.repeat(Math.min(it.replicas, LONGEST_BAR))} ${it.replicas}`;
      return [it.name, it.version, it.rate, it.in, it.out, it.load * 100, bar];
    });
    const lines = [
      `${headline}, ${counted(deadLetters, 'dead letter')}`,
      `Roads: ${this.roadCounts() ?? 'none measured yet'}`,
      ...table(['SERVICE', 'VERSION', 'RATE/S', 'IN', 'OUT', 'LOAD%', 'REPLICAS'], rows),
      `Alerts:${this.alerts.length === 0 ? ' none yet' : ''}`,
      ...this.alerts.map((line) => `  ${line}`),
    ];
    // A line that wraps, or a frame taller than the window, could not be cleared.
    const visible = lines.slice(0, (process.stdout.rows || 24) - 1);
    this.replaceFrame(visible.map((line) => line.slice(0, (process.stdout.columns || 80) - 1)));
  }

  /** Moves up over the last frame and clears it, in the same write as what replaces it. */
  private replaceFrame(lines: string[]): void {
    const erase = this.drawnRows > 0 ? `\x1b[${this.drawnRows}F\x1b[J` : '';
    process.stdout.write(erase + lines.map((line) => `${line}\n`).join(''));
    this.drawnRows = lines.length;
  }

  /** How many roads are at each level of congestion. */
  private roadCounts(): string | undefined {
    const { roads } = this;
    for (const [topic, { seenAt }] of roads) if (Date.now() - seenAt > ROAD_LIFETIME_MS) roads.delete(topic);
    const counts = LEVELS.map((level) => `${[...roads.values()].filter((it) => it.level === level).length} ${level}`);
    return roads.size === 0 ? undefined : counts.join(', ');
  }
}

/** Loosely typed, because users deploy versions of their own. */
type Result = Record<string, unknown>;

function parse(payload: Buffer): Result {
  try {
    return { ...JSON.parse(payload.toString()) };
  } catch {
    return {};
  }
}

/** In the dashboard's words. */
function alertLine(topic: string, result: Result): string {
  const time = Number(result.time) || Date.now();
  const { title, facts } = wordingOf(result, time, { name: topic });
  const what = [new Date(time).toTimeString().slice(0, 8), vehicleIn(result) ?? result.cell, title].filter(Boolean);
  return `${what.join(' ')}: ${facts.map(({ text }) => text).join(', ')}`;
}
