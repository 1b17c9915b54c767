import { stageHost } from './cluster/worker/stage-host.js';
import { codecs } from './codecs.js';
import { serveThread } from './runtime/worker/thread.js';

serveThread(codecs, stageHost);
