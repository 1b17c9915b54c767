import type { Codecs } from '../connector/connector.js';
import { createEncoder } from '../sinks/encoder.js';
import { createDecoder } from '../sources/decoder.js';
import { assembler } from '../sources/profiles/assembler.js';

/** The real formats and profiles, for worker threads and the test kit. */
export const codecs: Codecs = { decoder: createDecoder, assembler, encoder: createEncoder };
