import { codecs } from './codecs.js';
import { serveThread } from './runtime/worker/thread.js';

serveThread(codecs);
