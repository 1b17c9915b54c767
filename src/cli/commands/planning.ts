/** The commands that try schedulers on a model of a workflow: `plan` and `simulate`. */

import type { Command } from 'commander';
import { withClientOptions } from '../client.js';
import { addCommand, jsonObject, nameList, positiveDuration, positiveNumber, wholeNumber } from '../options.js';
import type { PlanOptions } from '../planning/plan.js';
import type { SimulateOptions } from '../planning/simulate.js';

export function addPlanningCommands(program: Command): void {
  const plan = addCommand(program, 'plan', 'size and price a problem file or a running workflow', [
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
  withModelOptions(plan).action(async (file: string | undefined, options: PlanOptions) => {
    const { runPlan } = await import('../planning/plan.js');
    await runPlan(file, options);
  });

  const simulate = addCommand(program, 'simulate', 'compare schedulers on simulated load and changes', [
    'simulate traces --html traces.html',
    'simulate changes --problem configs/city-problem.json --scheduler adaptive,genetic',
    'simulate daily --live --scale 3',
    'simulate configs/rush-hour-scenario.yaml',
  ])
    .argument('<scenario>', 'steady, traces, changes, federation, one of their members, or a scenario file')
    .option('--problem <file...>', "problem files to run it on (default: a running workflow's measurements)")
    .option('--live', 'run a trace on a running workflow, not on the built-in task')
    .option('--scheduler <names>', 'names or modules, with commas between them (default: all built in)', nameList)
    .option('--params <json>', "the scheduler's params; with several schedulers, under each one's name", jsonObject)
    .option(
      '--lag <time>',
      "the objective, in place of the scenario's or the workflow's (default: 2s)",
      positiveDuration,
    )
    .option('--seeds <n>', 'how many runs each figure is the mean of', wholeNumber(1, 1000), 10)
    .option('--seed <n>', 'the first seed', wholeNumber(0, 2 ** 31 - 1), 1)
    .option('--html <file>', 'also write a report with charts')
    .option('--force', 'let --html replace a file that is not a report');
  withModelOptions(simulate).action(async (scenario: string, options: SimulateOptions) => {
    const { runSimulate } = await import('../planning/simulate.js');
    await runSimulate(scenario, options);
  });
}

function withModelOptions(command: Command): Command {
  command
    .option('--scale <factor>', "multiply every source's rate", positiveNumber)
    .option('--catalogue <file>', 'use the clouds and offers of this problem file')
    .option('--replica-mips <n>', "one measured replica, in the catalogue's MIPS (default: 1000)", positiveNumber);
  return withClientOptions(command);
}
