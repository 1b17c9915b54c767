import type { WorkflowStatus } from '../../runtime/handles.js';
import { measure, shapeOf } from '../../runtime/measurements.js';
import type { MeasuredModel, WorkflowShape } from '../../runtime/scaling.js';
import { CapacityPool } from '../../scaler/live/capacity-pool.js';
import { LiveScaler } from '../../scaler/live/index.js';
import type { ClusterNode } from '../node.js';

/** Measures the whole cluster, on every node. */
export class ClusterScaler {
  private readonly scaler: LiveScaler;

  constructor(private readonly node: ClusterNode) {
    this.scaler = new LiveScaler(new CapacityPool(1).join(node.name), () => {});
  }

  observe(): void {
    const { progress } = this.node.context;
    const { totals, keys, arrived } = progress;
    const clock = { at: performance.now(), speedUp: 1 };
    this.scaler.record(
      this.shape,
      measure(this.node.plan, { totals, keys }, (id) => arrived[id] ?? 0, clock),
    );
  }

  model(): MeasuredModel {
    return this.scaler.model(this.shape);
  }

  addTo(status: Omit<WorkflowStatus, 'scheduling'>): WorkflowStatus {
    return { ...status, scheduling: this.scaler.status(this.shape).scheduling };
  }

  close(): Promise<void> {
    return this.scaler.close();
  }

  private get shape(): WorkflowShape {
    return shapeOf(this.node.plan, 1);
  }
}
