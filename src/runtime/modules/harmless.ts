/** What a sealed module may use of Node. All that is not named here counts as a way to the outside world. */
import { constants } from 'node:fs';

export const HARMLESS_MODULES = new Set(
  `assert assert/strict async_hooks buffer console constants crypto diagnostics_channel events path path/posix
  path/win32 perf_hooks process punycode querystring readline readline/promises stream stream/consumers
  stream/promises stream/web string_decoder timers timers/promises url util util/types zlib`.split(/\s+/),
);

// Reading changes nothing, and is how a service loads a large table.
const READS = 'access close createReadStream exists fstat lstat opendir read readdir readFile readlink realpath stat';
const reads = READS.split(' ');

const HARMLESS_MEMBERS: Record<string, string[]> = {
  fs: [...reads, ...reads.map((name) => `${name}Sync`), 'Dirent', 'Stats'],
  'fs/promises': reads,
  module: ['isBuiltin'],
  net: ['BlockList', 'isIP', 'isIPv4', 'isIPv6', 'SocketAddress'],
  os: `arch availableParallelism cpus endianness freemem homedir hostname loadavg machine networkInterfaces platform
    release tmpdir totalmem type uptime userInfo version`.split(/\s+/),
  tty: ['isatty'],
  v8: ['deserialize', 'getHeapStatistics', 'serialize'],
  worker_threads: ['MessageChannel', 'MessagePort', 'receiveMessageOnPort'],
};

/** Globals, and members of `process`, that lead outside with no import. */
export const WAYS_OUT = {
  globalThis: ['fetch', 'WebSocket', 'EventSource', 'BroadcastChannel'],
  process: ['kill', 'dlopen', 'binding', '_linkedBinding', 'execve', 'mainModule', 'report'],
};

export function isHarmless(module: string, member: string): boolean {
  return HARMLESS_MEMBERS[module]?.includes(member) === true;
}

/** Whether these arguments make a call harmless. `name` is such as "fs.open". */
export function isHarmlessCall(name: string, [first, second]: unknown[]): boolean {
  // Lodash and others ask for these as they load.
  if (name === 'process.binding') return ['buffer', 'constants', 'natives', 'util'].includes(first as string);
  if (!['fs.open', 'fs.openSync', 'fs/promises.open'].includes(name)) return false;
  return second === undefined || second === 'r' || second === constants.O_RDONLY || typeof second === 'function';
}
