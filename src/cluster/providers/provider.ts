/**
 * What starts and stops the nodes of one site. Only the leading node calls it, and the lead may pass to another node
 * between any two calls, so a provider must not need to remember them. Every node opens it as it starts. A call that
 * rejects is logged; if it was to add a node, that node is given up on and counted against the site.
 */
import type { Logger } from '../../telemetry/logger.js';

/** It makes each node under the name that it is given. Calls for different nodes may overlap. */
export interface NamingProvider {
  /** Resolves once the node is asked for. The node is up when its heartbeat is heard. */
  start(name: string): Promise<void>;
  /** After `start` has settled: once the node has drained and left, or was given up on. It may be gone already. */
  stop(name: string): Promise<void>;
  /** Last, when this node stops. */
  close?(): Promise<void>;
}

/** It is told how many nodes to have. It names them itself, and picks which to stop, with a signal that drains them. */
export interface CountingProvider {
  /** When a node takes the lead, and then whenever the count changes. Calls never overlap; one that fails is repeated. */
  scaleTo(count: number): Promise<void>;
  /** Whether a node of this site that is heard is one of those that it counts. */
  owns(name: string): boolean;
  /** Last, when this node stops. It leaves the nodes running. */
  close?(): Promise<void>;
}

export type Provider = NamingProvider | CountingProvider;

export interface ProviderContext {
  site: string;
  /** The absolute path of this node's own workflow file. A provider's relative paths start from its folder. */
  workflowFile: string;
  dataDir: string;
  log: Logger;
}
