import type { Command } from 'commander';
import { addCommand, jsonObject, wholeNumber } from '../options.js';
import { withModelOptions } from '../planning/model-options.js';
import type { PlanOptions } from '../planning/run-plan.js';

export function planCommand(program: Command): void {
  const command = addCommand(program, 'plan', 'size and price a problem file or a running workflow', [
    'plan configs/city-problem.json --scheduler genetic --seed 2',
    'plan --scale 3 --catalogue configs/city-problem.json',
    'plan --save measured.json',
  ])
    .argument('[problem]', "a problem file (default: a running workflow's measurements)")
    .option('--scheduler <name>', 'adaptive, baseline, fair-share, genetic, threshold, or a module', 'adaptive')
    .option('--params <json>', "the scheduler's params", jsonObject)
    .option('--seed <n>', "for the scheduler's random choices", wholeNumber(0, 2 ** 32 - 1), 1)
    .option('--save <file>', 'write the problem that is planned to a file')
    .option('--force', 'let --save replace a file');
  withModelOptions(command).action(async (file: string | undefined, options: PlanOptions) => {
    const { runPlan } = await import('../planning/run-plan.js');
    await runPlan(file, options);
  });
}
