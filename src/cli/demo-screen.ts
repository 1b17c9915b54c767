/** The demo's display of status and results. It is redrawn in place on a terminal, and is plain lines in a pipe. */

import { connectAsync } from 'mqtt';
import type { WorkflowStatus } from '../runtime/public/handles.js';
import type { LogDestination } from '../telemetry/create-logger.js';
import { printable } from '../telemetry/printable.js';
import { counted, print, table } from './output.js';

const ALERTS_SHOWN = 3;
const LONGEST_BAR = 12;

interface Frame {
  seconds: number;
  /** From 0 to 1. */
  rush: number;
  workflow: WorkflowStatus;
  newAlerts: string[];
  roads?: string;
}

export interface Screen {
  draw(frame: Frame): void;
  log: LogDestination;
}

export function createScreen(): Screen {
  if (!process.stdout.isTTY || process.env.TERM === 'dumb') {
    return { draw: (frame) => print(plainLines(frame)), log: process.stderr };
  }

  let alerts: string[] = [];
  let drawnRows = 0;
  /** Moves up over the last frame and clears it, in the same write as what replaces it. */
  const replaceFrame = (lines: string[]): void => {
    const erase = drawnRows > 0 ? `\x1b[${drawnRows}F\x1b[J` : '';
    process.stdout.write(erase + lines.map((line) => `${line}\n`).join(''));
    drawnRows = lines.length;
  };
  return {
    draw(frame) {
      alerts = [...alerts, ...frame.newAlerts].slice(-ALERTS_SHOWN);
      // A line that wraps, or a frame taller than the window, could not be cleared.
      const visible = frameLines(frame, alerts).slice(0, (process.stdout.rows || 24) - 1);
      replaceFrame(visible.map((line) => line.slice(0, (process.stdout.columns || 80) - 1)));
    },
    log: {
      isTTY: process.stderr.isTTY,
      write(line) {
        replaceFrame([]);
        process.stderr.write(line);
      },
    },
  };
}

function headline({ seconds, rush, workflow }: Frame): string {
  const rate = Math.round(workflow.sources[0].rate);
  const traffic = rush > 0.1 ? 'rush hour' : 'quiet';
  return `${seconds.toFixed(0).padStart(3)} s  ${traffic.padEnd(9)}  ${rate} msg/s, ${workflow.backlog} waiting`;
}

function plainLines(frame: Frame): string[] {
  const pools = frame.workflow.services
    .filter(({ version, replicas }) => replicas > 1 || version !== '1')
    .map(({ name, version, replicas }) => `  ${name} v${version} x${replicas}`);
  const roads = frame.roads ? `  roads: ${frame.roads}` : '';
  return [printable(`${headline(frame)}${roads}${pools.join('')}`), ...frame.newAlerts.map((line) => `alert ${line}`)];
}

function frameLines(frame: Frame, alerts: string[]): string[] {
  const { services, deadLetters } = frame.workflow;
  const rows = services.map((service) => [
    service.name,
    service.version,
    service.rate,
    service.in,
    service.out,
    service.load * 100,
    `${'█'.repeat(Math.min(service.replicas, LONGEST_BAR))} ${service.replicas}`,
  ]);
  return [
    `${headline(frame)}, ${counted(deadLetters, 'dead letter')}`,
    `Roads: ${frame.roads ?? 'none measured yet'}`,
    ...table(['SERVICE', 'VERSION', 'RATE/S', 'IN', 'OUT', 'LOAD%', 'REPLICAS'], rows),
    `Alerts:${alerts.length === 0 ? ' none yet' : ''}`,
    ...alerts.map((line) => `  ${line}`),
  ];
}

const ROAD_LIFETIME_MS = 8000;
const LEVELS = ['free', 'slow', 'congested', 'jammed'];

interface Results {
  /** The alerts since the last call, a line each. */
  takeAlerts(): string[];
  /** How many roads, each one direction of a cell, are at each level of congestion. */
  roads(): string | undefined;
  close(): Promise<void>;
}

/** Loosely typed, because users deploy versions of their own. */
type Result = Record<string, unknown>;

/** Reads the demo's results from the broker, as any other subscriber could. */
export async function watchResults(brokerUrl: string): Promise<Results> {
  const alerts: string[] = [];
  const roads = new Map<string, { seenAt: number; level: unknown }>();
  const client = await connectAsync(brokerUrl, { reconnectPeriod: 0 });
  // A broker that goes away also stops the fleet, which reports it.
  client.on('error', () => {});
  client.on('message', (topic, payload) => {
    const result = parse(payload);
    if (topic.startsWith('traffic/')) roads.set(topic, { seenAt: Date.now(), level: result.level });
    else if (result.phase !== 'end') alerts.push(printable(alertLine(result) ?? `${topic} ${payload}`));
  });
  await client.subscribeAsync(['alerts/#', 'incidents/#', 'traffic/#']);

  return {
    takeAlerts: () => alerts.splice(0),
    roads() {
      for (const [topic, { seenAt }] of roads) if (Date.now() - seenAt > ROAD_LIFETIME_MS) roads.delete(topic);
      const levels = [...roads.values()].map(({ level }) => level);
      const counts = LEVELS.map((level) => `${levels.filter((other) => other === level).length} ${level}`);
      return roads.size === 0 ? undefined : counts.join(', ');
    },
    close: () => client.endAsync(true),
  };
}

function parse(payload: Buffer): Result {
  try {
    return { ...JSON.parse(payload.toString()) };
  } catch {
    return {};
  }
}

function alertLine(result: Result): string | undefined {
  const { type, event, vehicle, time, acceleration, severity, cell, direction } = result;
  const clock = new Date(Number(time)).toTimeString().slice(0, 8);
  if (type === 'traffic-alert') return `${clock} ${event} in cell ${cell}, heading ${direction}`;
  if (typeof acceleration !== 'number') return undefined;
  const grade = severity === undefined ? '' : `, ${severity}`;
  const did = acceleration < 0 ? 'braked' : 'sped up';
  return `${clock} ${vehicle} ${did} at ${Math.abs(acceleration).toFixed(1)} m/s²${grade}`;
}
