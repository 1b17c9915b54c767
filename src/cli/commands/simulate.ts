import type { Command } from 'commander';
import { addCommand, jsonObject, nameList, positiveDuration, wholeNumber } from '../options.js';
import { withModelOptions } from '../planning/model-options.js';
import type { SimulateOptions } from '../simulation/run-simulate.js';

export function simulateCommand(program: Command): void {
  const command = addCommand(program, 'simulate', 'compare schedulers on simulated load and changes', [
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
  withModelOptions(command).action(async (scenario: string, options: SimulateOptions) => {
    const { runSimulate } = await import('../simulation/run-simulate.js');
    await runSimulate(scenario, options);
  });
}
