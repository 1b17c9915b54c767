/** The entry point of a worker thread. */

import { postEvent } from '../base/threads.js';
import { StageRunner } from '../cluster/tasks/stage-runner.js';
import { trialCalls } from '../runtime/forks/trial.js';
import { serveThread } from '../runtime/workers/thread.js';
import { codecs } from './codecs.js';

serveThread(codecs, (worker) => [new StageRunner(worker, postEvent), trialCalls()]);
