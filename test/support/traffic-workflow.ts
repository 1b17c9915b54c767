import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { VehicleFix } from 'contraflow';
import { testWorkflow } from 'contraflow/testing';
import { parse, stringify } from 'yaml';
import { scratch } from './scratch.js';

/** configs/traffic.yaml with the given services added, or their keys replaced. */
export function trafficWorkflow(changes: Record<string, object> = {}) {
  const spec = parse(readFileSync(new URL('../../configs/traffic.yaml', import.meta.url), 'utf8'));
  // With no fields in the topics, each message names its own sender.
  for (const name of Object.keys(spec.sources)) spec.sources[name].topic = name;
  for (const [name, change] of Object.entries(changes)) {
    spec.services[name] = { use: name, ...spec.services[name], ...change };
  }
  return testWorkflow(join(scratch({ 'traffic.yaml': stringify(spec) }), 'traffic.yaml'), { env: {} });
}

/** Sends fixes that are in order of time, with the clock following half a minute at a time. */
export async function replay(driver: Awaited<ReturnType<typeof testWorkflow>>, fixes: VehicleFix[]) {
  for (let from = 0; from < fixes.length; ) {
    const end = fixes[from].time + 30_000;
    let to = from;
    while (to < fixes.length && fixes[to].time < end) to++;
    await driver.send('vehicles', fixes.slice(from, to));
    await driver.advanceTo(fixes[to - 1].time);
    from = to;
  }
  await driver.end();
  return driver;
}
