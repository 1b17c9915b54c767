/** Where the output of a user's code goes, on any thread. */

import { Console } from 'node:console';
import { Writable } from 'node:stream';
import { redact } from './redaction.js';

/** Standard output belongs to the stdout sink and to --json, so what a user's code prints goes to standard error. */
export function printUserText(text: string): void {
  process.stderr.write(redact(text));
}

/** For a user's code on the main thread, which has no streams of its own as a worker has. */
export const userConsole: Console = new Console(
  new Writable({
    decodeStrings: false,
    write(text: string, _encoding, done): void {
      printUserText(text);
      done();
    },
  }),
);
