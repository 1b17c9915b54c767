/** The rule: in a confined process every service runs sealed, as in a trial, and the main thread hears of its attempts. */
import { BroadcastChannel, getEnvironmentData, setEnvironmentData } from 'node:worker_threads';
import type { Bundle } from './bundle.js';
import { type Reach, type Seal, sealOf } from './seal.js';

const CONFINED = 'contraflow-confined';

/** Call it before any worker starts. */
export function confineServices(reached: (reach: Reach) => void): void {
  setEnvironmentData(CONFINED, true);
  const channel = new BroadcastChannel(CONFINED);
  channel.onmessage = (event) => reached((event as { data: Reach }).data);
  channel.unref();
}

/** Many packages look around as they load, so only what the module does afterwards is reported. */
export function loadConfined<Module>(bundle: Bundle, load: (seal?: Seal) => Module): Module {
  if (!getEnvironmentData(CONFINED)) return load();
  const seal = sealOf(bundle);
  const module = load(seal);
  seal.onNextReach(({ what, place = { file: bundle.file } }) => {
    const channel = new BroadcastChannel(CONFINED);
    channel.postMessage({ what, place } satisfies Reach);
    channel.close();
  });
  return module;
}
