/** Compiles one service and prints the result. It is a process because `testService` cannot await, and esbuild's plugins must. */

import { ContraflowError } from '../base/errors.js';
import { compileService } from '../runtime/modules/compile.js';

void compileService({ module: process.argv[2] })
  .then(
    (bundle) => ({ bundle }),
    (error) => (error instanceof ContraflowError ? { problems: error.problems } : Promise.reject(error)),
  )
  .then((result) => process.stdout.write(JSON.stringify(result)));
