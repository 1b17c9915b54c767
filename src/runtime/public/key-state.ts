/** What a service remembers about one key. */

export interface KeyState extends KeyView {
  service: string;
  /** Empty for a service that has no key. */
  key: string;
}

export interface KeyView {
  /** By the name of a state or an operator, such as `scan#1`, as the running version would read them. */
  states: Record<string, OperatorState>;
  /** The key's subscription has completed, so its later records are skipped. */
  completed?: true;
  /** When the service's `ttl` forgets the key, unless a record comes first. */
  expires?: number;
}

export interface OperatorState {
  value: unknown;
  timers: number[];
  expires?: number;
  /** What else an RxJS operator holds, such as `latest1` or `buffers[1]`, or a query's groups within the key. */
  parts?: Record<string, unknown>;
  /** Its open inner subscriptions, oldest first. */
  inner?: InnerState[];
  /** How many further parts, timers and inner subscriptions it has, which are left out. */
  more?: number;
}

export interface InnerState {
  /** What it was opened for: a value, the key of a group, or an error. */
  value?: unknown;
  group?: unknown;
  error?: unknown;
  states: Record<string, OperatorState>;
}
