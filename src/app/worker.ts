import { stageHost } from '../cluster/worker/stage-host.js';
import { serveThread } from '../runtime/workers/thread.js';
import { codecs } from './codecs.js';

serveThread(codecs, stageHost);
