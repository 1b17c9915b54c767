/** Reads the demo's results from the broker, as any other subscriber could. */
import { connectAsync } from 'mqtt';
import { printable } from '../../telemetry/printable.js';

const CELL_LIFETIME_MS = 10_000;

export interface Results {
  /** The alerts since the last call, a line each. */
  takeAlerts(): string[];
  busiestCell(): string | undefined;
  close(): Promise<void>;
}

/** Loosely typed, because users deploy versions of their own. */
type Result = Record<string, unknown>;

export async function watchResults(brokerUrl: string): Promise<Results> {
  const alerts: string[] = [];
  const cells = new Map<string, { seenAt: number; report: Result }>();
  const client = await connectAsync(brokerUrl, { reconnectPeriod: 0 });
  // A broker that goes away also stops the fleet, which reports it.
  client.on('error', () => {});
  client.on('message', (topic, payload) => {
    const result = parse(payload);
    if (topic.startsWith('alerts/')) alerts.push(printable(alertLine(result) ?? `${topic} ${payload}`));
    else cells.set(topic, { seenAt: Date.now(), report: result });
  });
  await client.subscribeAsync(['alerts/#', 'traffic/#']);

  return {
    takeAlerts: () => alerts.splice(0),
    busiestCell() {
      let busiest: Result | undefined;
      for (const [topic, { seenAt, report }] of cells) {
        if (Date.now() - seenAt > CELL_LIFETIME_MS) cells.delete(topic);
        else if (Number(report.vehicles) > Number(busiest?.vehicles ?? 0)) busiest = report;
      }
      return busiest && printable(`${busiest.cell}, ${busiest.vehiclesPerKm2} vehicles/km² at ${busiest.meanKmh} km/h`);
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

function alertLine({ vehicle, time, deceleration, count, severity }: Result): string | undefined {
  if (typeof deceleration !== 'number') return undefined;
  const clock = new Date(Number(time)).toTimeString().slice(0, 8);
  const grade = severity === undefined ? '' : `, ${severity}`;
  return `${clock} ${vehicle} braked at ${deceleration.toFixed(1)} m/s² (its alert no. ${count})${grade}`;
}
