import type { Problem } from '../../base/errors.js';
import type { Params } from '../../operators/service.js';
import type { ServiceDescription } from '../../workflow/plan.js';
import type { Bundle } from '../modules/bundle.js';
import { onSpareWorker, type SpareWorker } from './spare-worker.js';
import { OPT_IN_HINT } from './trial-protocol.js';

const UNKNOWN: ServiceDescription = { version: '?', keyed: false, concurrency: 0, states: [], migrates: [] };

export interface Loading {
  name: string;
  bundle: Bundle;
  params: Params;
  /** The version is not about to go live. */
  preview: boolean;
  running: ServiceDescription | undefined;
}

/** Loads a service to learn what the plan must know of it. In a preview, its top level does not reach outside. */
export async function loadService(
  spare: SpareWorker,
  { name, bundle, params, preview, running }: Loading,
): Promise<{ description: ServiceDescription; warnings: Problem[] }> {
  const doing = `loading the service "${name}"`;
  const { description, reach, optedIn } = await spare.run(bundle, doing, async (thread) => {
    const found = await thread.call('inspectSealed', [name, bundle, params]);
    // It may have left timers that cannot cope with stand-ins.
    if (found.reach) spare.discard();
    return found;
  });
  if (!reach) return { description: description as ServiceDescription, warnings: [] };
  if (optedIn || !preview) {
    const load = (own: SpareWorker): Promise<ServiceDescription> =>
      own.run(bundle, doing, (thread) => thread.call('inspect', [name, bundle, params]));
    return { description: await onSpareWorker(spare.memoryMb, load), warnings: [] };
  }
  const unknown = description ? '' : ', so its version and its states are unknown';
  const message = `"${name}" was not loaded in full, because its top level ${reach.what}${unknown}`;
  const { version, keyed, concurrency, states } = running ?? UNKNOWN;
  return {
    description: description ?? { version, keyed, concurrency, states, migrates: [] },
    warnings: [{ message, place: reach.place, hint: OPT_IN_HINT }],
  };
}
