import type { Layout, ScalingDecision } from '../../runtime/scaling.js';
import type { WorkflowLoad } from './load.js';

/**
 * The four decisions of a scaling policy. A scheduler does no I/O and reads no clock but `model.at`, so the same
 * models always bring the same decisions. It may remember earlier calls. Each layout it returns is fitted to the
 * replica ranges and the worker limit before it is used. `affected` is in topological order.
 */
export interface Scheduler {
  /** The layout at deployment, when nothing may be measured yet. */
  plan(model: WorkflowLoad): Layout;
  /** Rates and backlogs never stand still, so this is asked at every measurement that shows no changed cost. */
  rateChanged(model: WorkflowLoad, current: Layout): ScalingDecision | undefined;
  /** A service's cost per record or selectivity was first measured, or has moved. */
  costChanged(model: WorkflowLoad, current: Layout, affected: string[]): ScalingDecision | undefined;
  /** `current` has no pool for the new services. */
  servicesAdded(model: WorkflowLoad, current: Layout, added: string[]): Layout;
}
