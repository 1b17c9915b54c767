import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import type { Point, VehicleFix } from 'contraflow';
import type { SignalStatus } from '../../src/services/traffic/records.js';
import { scratch } from './scratch.js';

// A main street of four 800 m edges each way, one lane wide, through three signalled crossings.
const BLOCK = 800;
const MAIN = ['left0', 'A0', 'B0', 'C0', 'right0'];
const ROUTES = {
  east: MAIN,
  west: MAIN.toReversed(),
  north: ['bottom0', 'A0', 'top0'],
  south: ['top2', 'C0', 'bottom2'],
};
const DURATION = 1800;
const START = Date.UTC(2024, 4, 14, 7);

export interface Scenario {
  seed: number;
  /** Adds a car that stops in its lane for five minutes. */
  breakdown?: boolean;
  /** Seconds between a vehicle's fixes. */
  period?: number;
}

export interface Edge {
  id: string;
  direction: string;
  /** SUMO's own space-mean speed over the whole run. */
  speed: number;
  /** The time that all vehicles spent on it. */
  seconds: number;
  from: Point;
  to: Point;
}

export interface Simulation {
  fixes: VehicleFix[];
  edges: Edge[];
  signals: SignalStatus[];
  /** Where and when SUMO says that the car stood. */
  stop?: Point & { from: number; until: number };
}

const edgesOf = (nodes: string[]) => nodes.slice(1).map((node, n) => nodes[n] + node);

function demand({ seed, breakdown }: Scenario) {
  const routes = Object.entries(ROUTES).map(([id, nodes]) => `<route id="${id}" edges="${edgesOf(nodes).join(' ')}"/>`);
  const flows = Object.keys(ROUTES).map((id, n) => {
    const arrivals = `begin="0" end="${DURATION}" probability="${[0.12, 0.09, 0.06, 0.06][n]}"`;
    return `<flow id="${id}" route="${id}" ${arrivals} departSpeed="max"/>`;
  });
  const route = seed % 2 ? 'east' : 'west';
  const lane = `${edgesOf(ROUTES[route])[1 + (seed % 3)]}_0`;
  const stop = `<stop lane="${lane}" endPos="${100 + ((seed * 137) % 650)}" duration="300"/>`;
  const broken = `<vehicle id="broken" route="${route}" depart="${800 + ((seed * 17) % 90)}">${stop}</vehicle>`;
  return `<routes>${[...routes, ...flows, breakdown ? broken : ''].join('\n')}</routes>`;
}

// Two edges get other limits, so that one speed cannot fit them all.
const ADDITIONS = `<additional>
  <edgeData id="truth" file="edges.xml" excludeEmpty="true"/>
  <variableSpeedSign id="slow" lanes="A0B0_0"><step time="0" speed="8.33"/></variableSpeedSign>
  <variableSpeedSign id="fast" lanes="right0C0_0"><step time="0" speed="19.44"/></variableSpeedSign>
</additional>`;

/** The attributes of each element with one of these names, in order. SUMO's output needs no fuller parser. */
function* elements(file: string, names: string): Generator<Record<string, string>> {
  for (const [, tag, body] of readFileSync(file, 'utf8').matchAll(new RegExp(`<(${names}) ([^>]*)>`, 'g'))) {
    const attributes: Record<string, string> = { tag };
    for (const [, name, value] of body.matchAll(/(\w+)="([^"]*)"/g)) attributes[name] = value;
    yield attributes;
  }
}

export async function simulate(scenario: Scenario): Promise<Simulation> {
  const folder = scratch({ 'demand.xml': demand(scenario), 'additions.xml': ADDITIONS });
  const read = (file: string, names: string) => elements(join(folder, file), names);
  // Validation would fetch schemas from the web.
  const run = (program: string, options: string) =>
    promisify(execFile)(program, `--xml-validation never ${options}`.split(/\s+/), { cwd: folder });
  await run(
    'netgenerate',
    `--grid --grid.x-number 3 --grid.y-number 1 --grid.length ${BLOCK} --grid.attach-length ${BLOCK}
    --tls.set A0,B0,C0 --no-turnarounds -o net.xml`,
  );
  await run(
    'sumo',
    `--xml-validation.net never --xml-validation.routes never -n net.xml -r demand.xml -a additions.xml
    --seed ${scenario.seed} --end ${DURATION} --time-to-teleport -1 --no-step-log
    --fcd-output fcd.xml --device.fcd.period ${scenario.period ?? 2} --stop-output stops.xml`,
  );

  // Each seed lays the streets differently over the H3 grid.
  const lat = 48 + scenario.seed * 0.0137;
  const place = ({ x, y }: Record<string, string>) => ({
    lat: lat + Number(y) / 111_195,
    lon: 11 + Number(x) / (111_195 * Math.cos((lat * Math.PI) / 180)),
  });
  const instant = (seconds: string) => START + Number(seconds) * 1000;

  const fixes: VehicleFix[] = [];
  let time = START;
  for (const row of read('fcd.xml', 'timestep|vehicle')) {
    if (row.tag === 'timestep') time = instant(row.time);
    else fixes.push({ vehicle: row.id, time, ...place(row), speed: Number(row.speed), heading: Number(row.angle) });
  }
  const network = new Map([...read('net.xml', 'edge|junction')].map((row) => [row.id, row]));
  const edges = [...read('edges.xml', 'edge')].map(({ id, speed, sampledSeconds }) => {
    const [from, to] = ['from', 'to'].map((end) => place(network.get(network.get(id)?.[end] ?? '') ?? {}));
    const direction = to.lat === from.lat ? (to.lon > from.lon ? 'E' : 'W') : to.lat > from.lat ? 'N' : 'S';
    return { id, direction, speed: Number(speed), seconds: Number(sampledSeconds), from, to };
  });
  const [stop] = [...read('stops.xml', 'stopinfo')].map(({ started, ended }) => {
    const standing = fixes.find((fix) => fix.vehicle === 'broken' && fix.time > instant(started)) as Point;
    return { lat: standing.lat, lon: standing.lon, from: instant(started), until: instant(ended) };
  });
  const phases: SignalStatus['phases'] = [
    { name: 'main', directions: ['E', 'W'] },
    { name: 'side', directions: ['N', 'S'] },
  ];
  const signals = MAIN.slice(1, -1).map((junction) => ({
    junction,
    time: START,
    ...place(network.get(junction) ?? {}),
    phases,
  }));
  return { fixes, edges, signals, stop };
}
