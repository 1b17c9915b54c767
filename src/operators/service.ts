/** The definition of a service, which is what a user's module exports. */

import type { Observable } from 'rxjs';

export type Params = Record<string, unknown>;

export interface PipelineContext<P = Params> {
  params: P;
}

export interface KeyContext<P = Params> {
  params: P;
  /** The name of the input that the record came from. */
  input: string;
}

// Method syntax lets a migration declare the type of the old value, which only its author knows.
export type Migration = { migrate(old: unknown, fromVersion: string): unknown }['migrate'];

/** State that every key sees. The records that feed it reach every replica, and do not enter the pipeline. */
export interface Broadcast<P = Params> {
  /** Which records feed it. Left out: those of the input that has its name. */
  when?(record: unknown, context: KeyContext<P>): boolean;
  seed(context: PipelineContext<P>): unknown;
  /** Returns the new state, and leaves the old one as it is. */
  reduce(state: unknown, record: unknown, context: KeyContext<P> & { time: number }): unknown;
}

export interface ServiceDefinition<In = unknown, Out = unknown, P = Params> {
  /** Shown in `status`. Migrations run when it changes. Left out: `1`. */
  version?: string | number;
  /** Records of one key reach one replica, in order, and share state. Left out: the service is stateless. */
  key?: (record: In, context: KeyContext<P>) => string | number;
  /** Checks the workflow's `params` and fills in defaults. A throw refuses the deployment. */
  params?: (given: Params) => P;
  /** Called once for each replica. */
  pipeline: (records$: Observable<In>, context: PipelineContext<P>) => Observable<Out>;
  /** By state name: turns the previous version's value into this version's. */
  migrate?: Record<string, Migration>;
  /** By state name: undoes `migrate` after a rollback. `fromVersion` is the version that runs again. */
  revert?: Record<string, Migration>;
  /** True lets trials and shadows reach the outside world, and false skips them. Left out: they end at such a call. */
  trial?: boolean;
  /** By state name, for `withBroadcast`. It needs a `key`. */
  broadcast?: Record<string, Broadcast<P>>;
  /** Lets values reach the output from timers and promises, and waives the guarantees for them. */
  untracked?: boolean;
}

/** Declares a service. Make it the module's default export. */
export function defineService<In, Out, P = Params>(
  definition: ServiceDefinition<In, Out, P>,
): ServiceDefinition<In, Out, P> {
  return definition;
}
