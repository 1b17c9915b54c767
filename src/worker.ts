import { serveThread } from './runtime/worker/thread.js';
import { createEncoder } from './sinks/encoder.js';
import { createDecoder } from './sources/decoder.js';

serveThread({ decoder: createDecoder, encoder: createEncoder });
