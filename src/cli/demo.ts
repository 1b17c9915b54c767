/** The `demo` command: an ordinary run of configs/traffic.yaml, with a town and a screen attached over MQTT. */

import '../app/connectors.js';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { signInLink } from '../api/tokens.js';
import { packageFile } from '../base/machine.js';
import { driveFleet } from '../demo/drive.js';
import { createFleet } from '../demo/fleet.js';
import { connectPublisher } from '../mqtt/publisher.js';
import { loadWorkflow } from '../runtime/load/load-workflow.js';
import type { Runtime } from '../runtime/public/handles.js';
import { createLogger } from '../telemetry/create-logger.js';
import type { WorkflowSpec } from '../workflow/spec.js';
import { readAccess } from './access-file.js';
import { createScreen, type Screen, watchResults } from './demo-screen.js';
import { DEFAULT_HOST, DEFAULT_PORT } from './options.js';
import { print, shellWord } from './output.js';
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
  const screen = createScreen();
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
  { seed, vehicles, duration }: DemoOptions,
  stopping: AbortSignal,
): Promise<void> {
  const results = await watchResults(brokerUrl);
  const publisher = await connectPublisher(brokerUrl);
  const start = Date.now();
  const fleet = createFleet({ seed, vehicles, start });
  const draw = (): void =>
    screen.draw({
      seconds: (Date.now() - start) / 1000,
      rush: fleet.rushAt(Date.now()),
      workflow: runtime.workflow().status(),
      newAlerts: results.takeAlerts(),
      roads: results.roads(),
    });
  const redraw = setInterval(draw, 1000);
  try {
    const over = (): boolean => stopping.aborted || Date.now() - start >= (duration ?? Number.POSITIVE_INFINITY);
    await Promise.race([driveFleet(fleet, publisher, over), runtime.finished]);
    await publisher.end();
  } finally {
    clearInterval(redraw);
    await results.close();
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
