/** The entry point of a worker thread. */

import { postEvent } from '../base/threads.js';
import { StageRunner } from '../cluster/tasks/stage-runner.js';
import { ReplayThread } from '../runtime/forks/replay-thread.js';
import { SpareThread } from '../runtime/forks/spare-thread.js';
import { serveThread } from '../runtime/workers/thread.js';
import { codecs } from './codecs.js';

serveThread(codecs, (worker) => [
  new StageRunner(worker, postEvent),
  new SpareThread(codecs),
  new ReplayThread(codecs),
]);
