/** Reads the demo's results from the broker, as any other subscriber could. */
import { connectAsync } from 'mqtt';
import { printable } from '../../telemetry/printable.js';

const ROAD_LIFETIME_MS = 8000;
const LEVELS = ['free', 'slow', 'congested', 'jammed'];

export interface Results {
  /** The alerts since the last call, a line each. */
  takeAlerts(): string[];
  /** How many roads, each one direction of a cell, are at each level of congestion. */
  roads(): string | undefined;
  close(): Promise<void>;
}

/** Loosely typed, because users deploy versions of their own. */
type Result = Record<string, unknown>;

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

function alertLine({
  type,
  event,
  vehicle,
  time,
  acceleration,
  severity,
  cell,
  direction,
}: Result): string | undefined {
  const clock = new Date(Number(time)).toTimeString().slice(0, 8);
  if (type === 'traffic-alert') return `${clock} ${event} in cell ${cell}, heading ${direction}`;
  if (typeof acceleration !== 'number') return undefined;
  const grade = severity === undefined ? '' : `, ${severity}`;
  const did = acceleration < 0 ? 'braked' : 'sped up';
  return `${clock} ${vehicle} ${did} at ${Math.abs(acceleration).toFixed(1)} m/s²${grade}`;
}
