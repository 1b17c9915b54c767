import { type Command, InvalidArgumentError } from 'commander';
import type { NodeIdentity } from '../../cluster/context.js';
import { addCommand, wholeNumber } from '../options.js';
import { parentSignal, tellParentJoined } from '../parent.js';
import { type ServingOptions, serveUntilStopped, startServing, withServingOptions } from '../serving.js';
import { stopSignal } from '../signals.js';

export function nodeCommand(program: Command): void {
  const command = addCommand(program, 'node', "run one node of a workflow's cluster, on Kafka", [
    'node fleet.yaml',
    'node fleet.yaml --site gateway --pinned-only',
    'node fleet.yaml --site cloud --slots 8 --price 0.004',
  ]);
  withServingOptions(command)
    .argument('<workflow>', 'a workflow file with a cluster block')
    .option('--name <name>', "unique in the cluster (default: the host's name and the data directory's id)")
    .option('--site <name>', 'where it is, of scheduling.sites (default: the first)')
    .option('--slots <n>', 'the most replicas of one service that it runs (default: 16)', wholeNumber(1))
    .option('--price <cents>', "what it costs a second (default: the site's price for each slot)", cents)
    .option('--pinned-only', 'take only what is pinned to its site')
    .action(async (workflow: string, options: ServingOptions & Partial<NodeIdentity>) => {
      const signal = AbortSignal.any([stopSignal(), parentSignal()]);
      const { name, site, slots, price, pinnedOnly } = options;
      const cluster = { node: { name, site, slots, price, pinnedOnly }, signal };
      const served = await startServing(options, { workflows: [workflow], cluster });
      tellParentJoined();
      await serveUntilStopped(served, signal);
    });
}

function cents(text: string): number {
  if (/^\d*\.?\d+$/.test(text)) return Number(text);
  throw new InvalidArgumentError('It takes a number of cents, such as 0.004.');
}
