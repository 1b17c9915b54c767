// The four jobs as one would write them with MQTT.js and RxJS alone. Nothing is stored, and state is a Map.
import { connectAsync } from 'mqtt';
import { filter, fromEvent, map, mergeAll, pipe } from 'rxjs';

const [port, job] = process.argv.slice(2);
const [windowMs, heavyRounds] = process.argv.slice(4).map(Number);

const counts = new Map();
function count({ vehicle, seq }) {
  const n = (counts.get(vehicle) ?? 0) + 1;
  counts.set(vehicle, n);
  return { vehicle, seq, n };
}

const cells = new Map();
let start = 0;
function addToWindow({ lat, lon, time, speed }) {
  let closed;
  if (time >= start + windowMs) {
    closed = [...cells].map(([cell, { n, sum }]) => ({ cell, start, n, speed: sum / n }));
    cells.clear();
    start = time - (time % windowMs);
  }
  const cell = `${Math.floor(lat * 100)}:${Math.floor(lon * 100)}`;
  if (!cells.has(cell)) cells.set(cell, { n: 0, sum: 0 });
  const total = cells.get(cell);
  total.n++;
  total.sum += speed;
  return closed;
}

function hash({ seq }) {
  let x = seq + 1;
  for (let round = 0; round < heavyRounds; round++) {
    x ^= x << 13;
    x ^= x >>> 17;
    x ^= x << 5;
  }
  return { seq, digest: x >>> 0 };
}

const pipelines = {
  filter: pipe(
    filter((fix) => fix.speed > 98),
    map(({ vehicle, seq, speed }) => ({ vehicle, seq, speed })),
  ),
  count: pipe(
    map(count),
    filter(({ seq }) => seq % 50 === 49),
  ),
  window: pipe(map(addToWindow), filter(Boolean), mergeAll()),
  heavy: pipe(
    map(hash),
    filter(({ digest }) => digest % 100 === 0),
  ),
};

const client = await connectAsync(`mqtt://127.0.0.1:${port}`, {
  clientId: 'script',
  protocolVersion: 5,
  clean: false,
  properties: { receiveMaximum: 65_000, sessionExpiryInterval: 3600 },
});
fromEvent(client, 'message', (_topic, payload) => JSON.parse(payload.toString()))
  .pipe(pipelines[job])
  .subscribe((result) => client.publish('results', JSON.stringify(result), { qos: 1 }));
await client.subscribeAsync('fleet/+', { qos: 1 });
