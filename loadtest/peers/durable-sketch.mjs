// The least that the keyed count can cost in Node with Contraflow's order of writes: a read every 8 ms, a synced journal,
// one worker, and a synced outbox. It has no checkpoints, recovery, RxJS, time, limits or measurements.
import { openSync, write } from 'node:fs';
import { join } from 'node:path';
import { isMainThread, parentPort, Worker } from 'node:worker_threads';
import { connectRaw, resultFrame, slicer } from './raw-mqtt.mjs';

const REST_MS = 8;
const LARGE_READ = 60 << 10;

/** Gives a function that appends bytes, and calls back in order once they are on disk. */
function log(name) {
  const file = openSync(join(process.argv[3], name), 'as');
  const waiting = [];
  const next = () =>
    write(file, waiting[0].bytes, (error) => {
      if (error) throw error;
      const { stored } = waiting.shift();
      if (waiting.length > 0) next();
      stored();
    });
  return (bytes, stored) => waiting.push({ bytes, stored }) === 1 && next();
}

async function main() {
  const worker = new Worker(new URL(import.meta.url));
  const [journal, outbox] = [log('journal'), log('outbox')];
  const sink = (await connectRaw('sink')).resume();
  const source = await connectRaw('source', 'fleet/+');
  const staging = Buffer.alloc(1 << 17);
  let staged = 0;
  const slice = slicer((bytes, start, end) => {
    staged = staging.writeUInt32LE(end - start, staged);
    staged += bytes.copy(staging, staged, start, end);
  });
  source.on('data', (chunk) => {
    const acks = slice(chunk);
    const entries = new Uint8Array(staging.subarray(0, staged));
    staged = 0;
    journal(entries, () => {
      source.write(acks);
      worker.postMessage(entries.buffer, [entries.buffer]);
    });
    if (chunk.length >= LARGE_READ) return;
    source._handle.readStop();
    setTimeout(() => source._handle.readStart(), REST_MS);
  });
  worker.on('message', (results) => {
    const frames = Buffer.concat(results.map(resultFrame));
    outbox(frames, () => sink.write(frames));
  });
}

function count() {
  const counts = new Map();
  parentPort.on('message', (buffer) => {
    const entries = Buffer.from(buffer);
    const results = [];
    for (let at = 0; at < entries.length; ) {
      const end = at + 4 + entries.readUInt32LE(at);
      const { vehicle, seq } = JSON.parse(entries.toString('utf8', at + 4, end));
      const n = (counts.get(vehicle) ?? 0) + 1;
      counts.set(vehicle, n);
      if (seq % 100 === 99) results.push(JSON.stringify({ vehicle, seq, n }));
      at = end;
    }
    if (results.length > 0) parentPort.postMessage(results);
  });
}

if (isMainThread) await main();
else count();
