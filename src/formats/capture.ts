/** The framer of captures: recorded MQTT messages, one a line. */

import { legibleBytes } from '../base/encoding.js';
import type { RawMessage } from '../storage/entries.js';
import type { Framer } from './framer.js';
import { isSpace, lineFramer, withoutBom } from './framer.js';
import { timestampReader } from './time/timestamp.js';

const SPACE = 0x20;
const readTimestamp = timestampReader();

/** A line is `TIME TOPIC PAYLOAD`, as `mosquitto_sub -F '%U %t %p'` prints it. */
export const captureFramer: Framer<never> = lineFramer((written): RawMessage => {
  let line = withoutBom(written);
  while (isSpace(line[0])) line = line.subarray(1);
  const timeEnd = line.indexOf(SPACE);
  const topicEnd = timeEnd < 0 ? -1 : findTopicEnd(line, timeEnd + 1);
  if (topicEnd <= timeEnd + 1) {
    return { payload: line, fault: 'A capture line is "TIME TOPIC PAYLOAD", but this one has fewer parts' };
  }
  const time = line.toString('utf8', 0, timeEnd);
  const arrival = readTimestamp(time);
  if (arrival === undefined) {
    return { payload: line, fault: `A capture line starts with a receive time, but found "${time.slice(0, 60)}"` };
  }
  const topic = legibleBytes(line.subarray(timeEnd + 1, topicEnd));
  const payload = line.subarray(topicEnd + 1);
  // Anything but JSON may be binary, and is left as it is.
  return { arrival, topic, payload: payload[0] === 0x7b || payload[0] === 0x5b ? legibleBytes(payload) : payload };
});

/** Topics may hold spaces, so the start of a JSON object or array marks the payload. Failing that, the first space. */
function findTopicEnd(line: Buffer, from: number): number {
  const first = line.indexOf(SPACE, from);
  for (let at = first; at >= 0; at = line.indexOf(SPACE, at + 1)) {
    if (line[at + 1] === 0x7b || (line[at + 1] === 0x5b && line[line.length - 1] === 0x5d)) return at;
  }
  return first;
}
