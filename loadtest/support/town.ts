/** Runs configs/traffic.yaml on one worker, with files for its sources and sinks, on a simulated town's traffic. */
import assert from 'node:assert/strict';
import { appendFileSync, createReadStream, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { parse } from 'yaml';
import { packageFile } from '../../src/base/machine.js';
import { createFleet } from '../../src/demo/fleet.js';
import { roadsideReports } from '../../src/demo/town.js';
import { workbench } from './workbench.js';

const VEHICLES = 1000;
/** Each takes a new id this often, as if it had left and another had come. */
const TRIP_SECONDS = 100;
const START = Date.UTC(2026, 0, 5, 7);

export interface Town {
  folder: string;
  fixes: number;
  /** What the vehicles spend on the road between them: a second for each fix but the first of a trip. */
  vehicleSeconds: number;
}

function onFiles(): object {
  const { sources, services, sinks } = parse(readFileSync(packageFile('configs', 'traffic.yaml'), 'utf8'));
  for (const name in sources) sources[name] = { type: 'file', path: `${name}.ndjson`, time: 'time' };
  for (const name in sinks) sinks[name] = { type: 'file', path: `${name}.out`, from: sinks[name].from };
  return { name: 'traffic', sources, services, sinks };
}

export function buildTown(seconds: number, vehicles = VEHICLES): Town {
  const folder = workbench({ 'workflow.json': JSON.stringify(onFiles()) });
  const fleet = createFleet({ seed: 1, vehicles, start: START, quietShare: 1 });
  const append = (source: string, records: object[]): void =>
    appendFileSync(join(folder, `${source}.ndjson`), records.map((record) => `${JSON.stringify(record)}\n`).join(''));
  for (const source of ['cameras', 'weather', 'traffic-lights']) writeFileSync(join(folder, `${source}.ndjson`), '');
  const trips = new Set<string>();
  for (let second = 0; second < seconds; second++) {
    const from = START + second * 1000;
    const fixes = fleet.fixesBetween(from, from + 1000).map((fix) => {
      const trip = Math.floor((second + Number(fix.vehicle.slice(-4))) / TRIP_SECONDS);
      return { ...fix, vehicle: `${fix.vehicle}/${trip}` };
    });
    for (const { vehicle } of fixes) trips.add(vehicle);
    append('vehicles', fixes);
    for (const { source, record } of roadsideReports(START, from, from + 1000, fixes)) append(source, [record]);
  }
  return { folder, fixes: seconds * vehicles, vehicleSeconds: seconds * vehicles - trips.size };
}

/** Every second that a vehicle drove is in the output, once. */
export async function checkOutput({ folder, vehicleSeconds }: Town): Promise<void> {
  let measured = 0;
  for await (const line of createInterface(createReadStream(join(folder, 'roads.out')))) {
    measured += JSON.parse(line).seconds;
  }
  assert.equal(Math.round(measured), vehicleSeconds);
  for (const sink of ['plans', 'risk']) assert.ok(readFileSync(join(folder, `${sink}.out`)).length > 0, sink);
}
