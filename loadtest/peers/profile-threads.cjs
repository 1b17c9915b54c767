// Contraflow starts its threads without the process's flags. Preloaded, this hands them those of the profiler.
const threads = require('node:worker_threads');

const execArgv = process.execArgv.filter((flag) => flag.startsWith('--cpu-prof'));
threads.Worker = class extends threads.Worker {
  constructor(file, options) {
    super(file, { ...options, execArgv });
  }
};
require('node:module').syncBuiltinESMExports();
