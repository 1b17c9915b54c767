// Acknowledges fixes without decoding them, and reports every hundredth, so that a loss would still show.
import { setTimeout as sleep } from 'node:timers/promises';
import { connectRaw, resultFrame, slicer } from './raw-mqtt.mjs';

const socket = await connectRaw('null', 'fleet/+');
let received = 0;
const slice = slicer(() => {
  if (++received % 50 === 0) socket.write(resultFrame(JSON.stringify({ seq: received - 1 })));
});
for await (const chunk of socket) {
  socket.write(slice(chunk));
  // Fewer, larger reads leave the cores to the broker.
  if (chunk.length < 16_384) await sleep(1);
}
