/** Runs a scenario a second at a time. With the same seed and no clock, it gives the same result. */
import type { Scheduler } from '../contract.js';
import { Framework } from '../framework.js';
import { CapacityPool } from '../live/capacity-pool.js';
import { seeded } from '../random.js';
import { Dataflow } from './dataflow.js';
import { Links } from './links.js';
import type { WorkflowRun } from './results.js';
import type { Scenario } from './scenario.js';
import { Tenancy } from './tenancy.js';
import { WorkflowSimulation } from './workflow-simulation.js';

export interface SimulationOptions {
  seed: number;
  /** Milliseconds, to add the time that decisions take to response times. The simulated world does not wait for them. */
  clock?: () => number;
}

/** `schedulers` has one for each workflow. */
export async function simulate(
  { seconds, arrivals, workflows }: Scenario,
  schedulers: Scheduler[],
  { seed, clock = () => 0 }: SimulationOptions,
): Promise<WorkflowRun[]> {
  const pool = new CapacityPool(workflows.length);
  const links = new Links(workflows.flatMap(({ model }) => model.sites));
  const random = seeded(seed);
  const running = workflows.map((workflow, index) => {
    const tenancy = new Tenancy(pool.join(), workflow.priority, workflow.model);
    const dataflow = new Dataflow(arrivals, links, random);
    return new WorkflowSimulation(workflow, new Framework(schedulers[index]), dataflow, tenancy, clock);
  });
  for (let second = 0; second < seconds; second++) {
    for (const workflow of running) await workflow.decide(second);
    for (const workflow of running) workflow.makeRoom(second);
    for (const workflow of running) workflow.advance(second);
  }
  return running.map((workflow) => workflow.result());
}
