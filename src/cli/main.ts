#!/usr/bin/env node
/** The `contraflow` program: it runs one command, reports its failure, and exits. */

import { inspect } from 'node:util';
import { ContraflowError } from '../base/errors.js';
import { userConsole } from '../base/printing.js';
import { stacksOf, withSourcePlaces } from '../runtime/modules/stacks.js';
import { flushOutput, printJson, printNote } from './output.js';
import { createProgram } from './program.js';

const program = createProgram();

let wantsJson = false;
program.hook('preAction', (_program, command) => {
  wantsJson = command.opts().json === true;
});

// A reader that has gone, as after `| head`, is no reason to crash in the middle of a drain.
process.stderr.on('error', () => {});
process.stdout.on('error', (error: NodeJS.ErrnoException) => {
  if (error.code !== 'EPIPE') process.exitCode = 1;
});

// No command prints through the console, so whatever does is a connector or a package that one imports.
Object.assign(console, userConsole);

// Node's own report would show secrets, and the lines of a connector's bundle in place of those of its source.
process.on('uncaughtException', (error: unknown) => {
  const stacks = withSourcePlaces(stacksOf(error).join('\ncaused by: '));
  printNote(`error: nothing caught ${stacks || (typeof error === 'string' ? error : inspect(error))}`);
  process.exit(1);
});

try {
  await program.parseAsync();
} catch (error) {
  process.exitCode = 1;
  if (error instanceof ContraflowError) {
    const { code, message, problems } = error;
    if (wantsJson) printJson({ error: { code, message, problems } });
    printNote(`error: ${message}`);
  } else {
    // The system's refusals, such as a folder that cannot be written, already name their cause and place.
    printNote(`error: ${error instanceof Error ? ('syscall' in error ? error.message : error.stack) : error}`);
  }
}
await flushOutput();
process.exit();
