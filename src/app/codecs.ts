import type { Codecs } from '../formats/codec.js';
import { createDecoder } from '../formats/decoder.js';
import { createEncoder } from '../formats/encoder.js';
import { assembler } from '../formats/profiles/assembler.js';

/** The real formats and profiles, for worker threads and the test kit. */
export const codecs: Codecs = { decoder: createDecoder, assembler, encoder: createEncoder };
