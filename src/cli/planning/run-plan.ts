import { writeFile } from 'node:fs/promises';
import { ContraflowError } from '../../base/errors.js';
import { faultOf } from '../../scaler/constraints.js';
import { Framework } from '../../scaler/framework.js';
import { openScheduler } from '../../scaler/open-scheduler.js';
import { problemOf } from '../../scaler/problem-file.js';
import type { Model } from '../../workflow/scheduler-contract.js';
import { print, printJson, printNote, printWarnings } from '../output.js';
import { loadModel } from './load-model.js';
import type { ModelOptions } from './model-options.js';
import { planLines, planResult } from './plan-result.js';

export interface PlanOptions extends ModelOptions {
  scheduler: string;
  params?: Record<string, unknown>;
  seed: number;
  save?: string;
  force?: boolean;
}

export async function runPlan(file: string | undefined, options: PlanOptions): Promise<void> {
  const { params = {}, seed, scale = 1 } = options;
  const { name, model } = await loadModel(file, options);
  if (options.save !== undefined) await save(options.save, name, model, options.force);
  const scheduler = await openScheduler(options.scheduler, { params, seed });
  const started = performance.now();
  const decision = await new Framework(scheduler).revise(model, undefined).finally(() => scheduler.close());
  const decisionMs = Math.round(performance.now() - started);
  const fault = faultOf(model, decision.allocation);
  if (fault) throw new ContraflowError('CHANGE_REFUSED', `${options.scheduler} found no feasible plan: ${fault}`);

  const result = planResult(model, decision, { name, scheduler: options.scheduler, seed, scale, decisionMs });
  if (options.json) return printJson(result);
  print(planLines(model, result).join('\n'));
  printWarnings(result.warnings.map((message) => ({ message })));
}

async function save(file: string, name: string, model: Model, force = false): Promise<void> {
  try {
    await writeFile(file, `${JSON.stringify({ name, ...problemOf(model) }, null, 2)}\n`, { flag: force ? 'w' : 'wx' });
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'EEXIST') throw error;
    throw new ContraflowError('BAD_REQUEST', { message: `${file} already exists`, hint: 'Add --force to replace it.' });
  }
  printNote(`Saved the problem to ${file}`);
}
