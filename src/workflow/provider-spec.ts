/** How the scheduler gets more nodes at a site. Durations are in milliseconds. */
interface Provided {
  /** Of each node. */
  slots: number;
  /** How long a node may take to come up, beyond its site's `boot`. */
  timeout: number;
}

export interface ProcessProviderSpec extends Provided {
  type: 'process';
  workers: number;
}

export interface CommandProviderSpec extends Provided {
  type: 'command';
  start: string;
  stop: string;
}

/** It has exactly one of `statefulSet` and `deployment`. */
export interface KubernetesProviderSpec extends Provided {
  type: 'kubernetes';
  namespace?: string;
  statefulSet?: string;
  deployment?: string;
  /** As written: a relative path starts from the workflow's folder. */
  kubeconfig?: string;
  context?: string;
}

export type ProviderSpec = ProcessProviderSpec | CommandProviderSpec | KubernetesProviderSpec;
