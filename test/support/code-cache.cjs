/**
 * Spares each test process and thread the compiling of a large bundle. Node loads this file first, and it then takes
 * V8's code for the bundles that `save` was given. Node 20 has no such cache of its own.
 */
const { createHash } = require('node:crypto');
const { existsSync, readFileSync, writeFileSync } = require('node:fs');
const Module = require('node:module');
const { dirname, join } = require('node:path');
const { Script } = require('node:vm');

// V8 itself compares only the length of the source.
const cacheOf = (source) => join(process.env.TEST_CODE_CACHE, createHash('sha1').update(source).digest('hex'));

/** The bundle must not call `import()`, for which a cached script has no loader. */
exports.save = (filename) => {
  const { setFlagsFromString } = require('node:v8');
  const source = readFileSync(filename, 'utf8');
  setFlagsFromString('--no-lazy');
  const script = new Script(Module.wrap(source), { filename });
  setFlagsFromString('--lazy');
  writeFileSync(cacheOf(source), script.createCachedData());
};

const compile = Module.prototype._compile;
Module.prototype._compile = function (source, filename, ...rest) {
  const cache = filename.endsWith('.cjs') && process.env.TEST_CODE_CACHE && cacheOf(source);
  if (!cache || !existsSync(cache)) return compile.call(this, source, filename, ...rest);
  const body = new Script(Module.wrap(source), { filename, cachedData: readFileSync(cache) }).runInThisContext();
  return body.call(this.exports, this.exports, Module.createRequire(filename), this, filename, dirname(filename));
};
