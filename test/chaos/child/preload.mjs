// Loaded into the process under test with --import. It brings the faults, so the product needs no hooks for them.
import { watchDisk } from './watched-disk.mjs';

const faults = { trap: undefined, diskFull: false, clockOffset: 0, ...JSON.parse(process.env.CHAOS_FAULTS) };
const die = () => process.kill(process.pid, 'SIGKILL');

/** Dies at the step that the trap names, or `afterMs` later. */
function reached(step) {
  const { trap } = faults;
  if (trap?.step !== step) return;
  faults.trap = undefined;
  if (trap.afterMs) setTimeout(die, trap.afterMs);
  else die();
}

watchDisk({ root: process.cwd(), reached, isFull: () => faults.diskFull });

const realNow = Date.now;
Date.now = () => realNow() + faults.clockOffset;

const serviceWorkers = new Set();
process.on('worker', (worker) => {
  worker.once('exit', () => serviceWorkers.delete(worker));
  const post = worker.postMessage.bind(worker);
  let commit;
  worker.postMessage = (message, transfer) => {
    if (message?.method === 'install') serviceWorkers.add(worker);
    const isCommit = message?.method === 'commit';
    if (isCommit) reached('checkpoint due');
    post(message, transfer);
    if (!isCommit) return;
    commit = message.id;
    reached('checkpoint begun');
  };
  worker.prependListener(
    'message',
    (reply) => commit !== undefined && reply?.replyTo === commit && reached('checkpoint done'),
  );
});

process.on('message', ({ crashWorker, ...changes }) => {
  Object.assign(faults, changes);
  if (crashWorker !== undefined) void [...serviceWorkers][crashWorker % serviceWorkers.size]?.terminate();
  process.send('done');
});
process.on('disconnect', die);
process.channel.unref();
