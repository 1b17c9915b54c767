/** For `node --cpu-prof --require`. The runtime starts its threads with no flags, so they would leave no profile. */
const threads = require('node:worker_threads');

const profiling = process.execArgv.filter((flag) => flag.startsWith('--cpu-prof'));
threads.Worker = class extends threads.Worker {
  constructor(file, options) {
    super(file, { ...options, execArgv: profiling });
  }
};
require('node:module').syncBuiltinESMExports();
