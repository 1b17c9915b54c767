import { setFlagsFromString } from 'node:v8';

const FLAGS = [
  // By default the main heap may grow 8 MB, buffers included, so a busy one is collected whole twice a second.
  '--heap-growing-percent=100',
  // State is replaced at every record. Once V8 allocates it as old, each dead version keeps its record alive.
  '--no-allocation-site-pretenuring',
];

/** Sets V8's collector for steady latency, in every thread. A flag that Node was started with stands. */
export function tuneGarbageCollection(): void {
  const given = process.execArgv.join(' ').replaceAll('_', '-');
  for (const flag of FLAGS) if (!given.includes(flag.replace(/^--(no-)?|=.*/g, ''))) setFlagsFromString(flag);
}
