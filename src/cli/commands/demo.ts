import { setFlagsFromString } from 'node:v8';
import type { Command } from 'commander';
import type { DemoOptions } from '../demo/run-demo.js';
import { addCommand, DEFAULT_PORT, duration, portNumber, wholeNumber } from '../options.js';
import { stopSignal } from '../signals.js';

export function demoCommand(program: Command): void {
  addCommand(program, 'demo', 'watch a simulated fleet run through a workflow, rush hour and all', [
    'demo',
    'demo --vehicles 2000 --duration 2m',
  ])
    .option('--duration <time>', 'stop after this long, such as 90s (default: at Ctrl-C)', duration)
    .option('--vehicles <n>', 'how many drive at the peak of the rush', wholeNumber(1, 100_000), 800)
    .option('--seed <n>', 'the same seed gives the same traffic', wholeNumber(0, 2 ** 32 - 1), 1)
    .option('--port <n>', `the API's port (default: ${DEFAULT_PORT}, or a free one)`, portNumber)
    .option('--broker-port <n>', "the embedded broker's port (default: 1883, or a free one)", portNumber)
    .option('--data-dir <dir>', 'keep state here (default: a temporary folder, removed at the end)')
    .action(async (options: DemoOptions) => {
      const stopping = stopSignal();
      // At the demo's rates, collecting garbage sooner is affordable, and saves tens of megabytes.
      setFlagsFromString('--optimize-for-size');
      const { runDemo } = await import('../demo/run-demo.js');
      await runDemo(options, stopping);
    });
}
