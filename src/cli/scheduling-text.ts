/** The scaler's part of `status`. A workflow with no `scheduling` block and no trouble has none. */
import { counted, figure } from '../base/quantities.js';
import type { SchedulingStatus, WorkflowStatus } from '../runtime/public/handles.js';
import { printable } from '../telemetry/printable.js';
import { DEFAULT_SCHEDULING } from '../workflow/scheduling.js';

export function schedulingLines({ scheduling, services }: WorkflowStatus): string[] {
  const { scheduler, problem, objective, centsPerSecond } = scheduling;
  const lines: string[] = [];
  if (problem) lines.push(`scheduler: ${scheduler} is failing, and the last good plan stays: ${problem}`);
  else if (scheduler !== DEFAULT_SCHEDULING.scheduler) lines.push(`scheduler: ${scheduler}`);
  if (objective) lines.push(objectiveLine(objective));
  if (centsPerSecond !== undefined) lines.push(`cost: ${Number(centsPerSecond.toPrecision(3))} cents a second`);
  for (const { name, sites, booting, hotKey, outsideLimit } of services) {
    const places = Object.entries(sites ?? {}).map(([site, count]) => `${count} at ${site}`);
    if (sites) lines.push(`${name}: replicas ${places.join(', ')}${booting ? ` (${booting} booting)` : ''}`);
    if (outsideLimit) {
      const serves = `what it calls serves about ${figure(outsideLimit.perSecond)} records/s`;
      lines.push(
        `${name}: the limit is outside: ${serves}; more than ${counted(outsideLimit.replicas, 'replica')} would not help`,
      );
    }
    if (!hotKey) continue;
    const share = `${Math.round(hotKey.share * 100)}% of the records`;
    lines.push(`${name}: the hot key ${JSON.stringify(hotKey.key)} has ${share}; more replicas would not help`);
  }
  return lines.map((line) => printable(line));
}

function objectiveLine({ target, met, shareMet }: NonNullable<SchedulingStatus['objective']>): string {
  const aim = target.lag === undefined ? `${target.throughput} records a second` : `lag within ${target.lag / 1000} s`;
  return `objective: ${aim}, ${met ? 'met' : 'missed'} now, and met ${Math.floor(shareMet * 1000) / 10}% of the time`;
}
