import { asBuffer } from '../../storage/byte-writer.js';
import { silentLogger } from '../../telemetry/logger.js';
import { readBlocks } from './read-blocks.js';

export interface CapturedMessage {
  /** When it was received, in epoch milliseconds. */
  time: number;
  topic: string;
  payload: Buffer;
  line: number;
}

export interface CaptureFault {
  fault: string;
  line: number;
}

export async function* readCapture(path: string): AsyncIterable<CapturedMessage | CaptureFault> {
  for await (const { messages } of readBlocks({ path, format: 'capture' }, undefined, silentLogger)) {
    for (const { fault, line = 0, arrival = 0, topic = '', payload } of messages) {
      if (fault !== undefined) yield { fault, line };
      else yield { time: arrival, topic: toBuffer(topic).toString(), payload: toBuffer(payload), line };
    }
  }
}

function toBuffer(content: string | Uint8Array): Buffer {
  return typeof content === 'string' ? Buffer.from(content) : asBuffer(content);
}
