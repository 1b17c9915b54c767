/** Finds, compiles and evaluates a user's own connector, which a workflow names by a path or as a package. */

import { createRequire } from 'node:module';
import { join } from 'node:path';
import { ContraflowError, type Problem } from '../../base/errors.js';
import { userConsole } from '../../base/printing.js';
import type { SinkConnector, SourceConnector, TableConnector } from '../../connector/define.js';
import { readSettings, type SettingsSchema, settingNames, undeclaredStep } from '../../connector/settings.js';
import * as contraflow from '../../index.js';
import {
  builtInConnectors,
  COMMON_KEYS,
  type ConnectorSection,
  isModulePath,
  isOwnSetting,
} from '../../workflow/connectors.js';
import { NODE_KINDS } from '../../workflow/graph.js';
import type { ConnectorModule } from '../../workflow/parse.js';
import type { ConnectorBundle, Traits } from '../../workflow/spec.js';
import { didYouMean, suggestOrList } from '../../workflow/suggest.js';
import { compileConnector, packageEntry } from '../modules/compile.js';
import { runBundle } from '../modules/evaluate.js';
import { scriptName, tracerOf } from '../modules/locate.js';
import { noteScript } from '../modules/stacks.js';

type Connector = SourceConnector | TableConnector | SinkConnector;

const DEFINE = { sources: 'defineSource', tables: 'defineTable', sinks: 'defineSink' };

/** The traits that a user's own connector may declare. The others rest on parts of the runtime that it cannot reach. */
const OPEN_TRAITS: Record<ConnectorSection, string[]> = {
  sources: ['secrets', 'paths', 'finite', 'ownPosition', 'positionDependsOn', 'topics', 'keyField'],
  tables: ['secrets', 'paths'],
  sinks: ['secrets', 'paths', 'route', 'payloadFormat'],
};

/** Where a type is looked for. `compiled` is its code, if another process has compiled it already. */
export interface ConnectorOrigin {
  absolute(path: string): string;
  compiled?: ConnectorBundle;
}

/** Throws a ContraflowError that says why the type is no connector of this section. */
export async function loadConnector(
  section: ConnectorSection,
  written: string,
  { absolute, compiled }: ConnectorOrigin,
): Promise<ConnectorModule> {
  const isPath = isModulePath(written);
  const type = isPath ? absolute(written) : written;
  const { file, code, map } =
    compiled ?? (await compileConnector(isPath ? type : await findPackage(section, type, absolute('.'))));
  const bundle = { file, code, map };
  const connector = evaluateConnector(section, bundle);
  return {
    type,
    bundle,
    traits: { ...JSON.parse(JSON.stringify(connector.traits)), ...(section === 'sources' && { ownPosition: true }) },
    readSettings: (settings) => readSettings(connector, settings, COMMON_KEYS[section]),
    check: (settings, workflow, path) => connector.check?.(settings, { workflow, path }),
  };
}

async function findPackage(section: ConnectorSection, name: string, folder: string): Promise<string> {
  const entry = await packageEntry(name, folder);
  if (entry !== undefined) return entry;
  const types = Object.keys(builtInConnectors()[section]);
  throw new ContraflowError('MODULE_INVALID', {
    message: `the type "${name}" is neither built in nor a package that is installed`,
    hint:
      didYouMean(name, types) ??
      `Run "npm install ${name}" in the workflow's folder, give a path such as ./${name.split('/').pop()}.ts, or choose from: ${types.join(', ')}.`,
  });
}

/** The latest version of each file, so that a module's top level runs once however often its connector is opened. */
const evaluated = new Map<string, { code: string; exported: unknown }>();

export function evaluateConnector(section: ConnectorSection, bundle: ConnectorBundle): Connector {
  const { file, code } = bundle;
  let known = evaluated.get(file);
  if (known?.code !== code) {
    const script = { ...bundle, code: withUserConsole(code), warnings: [] };
    noteScript(scriptName(script), tracerOf(bundle.map));
    const provided = { contraflow, [CONSOLE_MODULE]: userConsole };
    const exports = runBundle(script, provided, undefined, (name) => requirePackage(name, file));
    // A CommonJS module may assign the connector to `module.exports` itself.
    known = { code, exported: exports?.default ?? (exports?.kind ? exports : undefined) };
    evaluated.set(file, known);
  }
  const problem = definitionProblem(section, known.exported);
  if (problem) throw new ContraflowError('MODULE_INVALID', { ...problem, message: `${file} ${problem.message}` });
  return known.exported as Connector;
}

const CONSOLE_MODULE = 'contraflow:console';

/**
 * The global console may be that of an embedding program, so the bundle gets its own. The opening shares the first
 * line, which holds no code of the user's, and so the source map still fits.
 */
function withUserConsole(code: string): string {
  return `((console) => {${code.replace(/^#!/, '//')}\n})(require('${CONSOLE_MODULE}'));`;
}

/** The plan may come from another machine, where the module lay in another folder. */
function requirePackage(name: string, file: string): unknown {
  for (const from of [file, join(process.cwd(), 'index.js')]) {
    const require = createRequire(from);
    try {
      require.resolve(name);
    } catch {
      continue;
    }
    return require(name);
  }
  throw new Error(`the package "${name}" is not installed beside ${file}, nor in the current folder`);
}

/** Its message follows the module's name. */
function definitionProblem(section: ConnectorSection, exported: unknown): Problem | undefined {
  const hint = `Write: export default ${DEFINE[section]}({ open: (settings) => ({ ... }) })`;
  if (exported === undefined) return { message: 'has no default export', hint };
  const { kind, open, settings, traits } = Object(exported) as Partial<Connector>;
  if (kind !== 'source' && kind !== 'table' && kind !== 'sink') return { message: 'exports no connector', hint };
  if (kind !== NODE_KINDS[section]) {
    return { message: `exports a ${kind}, not a ${NODE_KINDS[section]}`, hint: `Name it under "${kind}s".` };
  }
  if (typeof open !== 'function') return { message: `exports a ${kind} with no open function`, hint };

  const stray = Object.keys(traits ?? {}).find((key) => !OPEN_TRAITS[section].includes(key));
  if (stray !== undefined) {
    const keys = ['description', 'settings', 'docs', 'check', 'inspect', 'open', ...OPEN_TRAITS[section]];
    return {
      message: `gives ${DEFINE[section]} the key "${stray}", which it does not take`,
      hint: suggestOrList(stray, keys),
    };
  }
  const taken = settingNames(settings)?.find((name) => !isOwnSetting(section, name));
  if (taken === undefined) return undeclaredProblem(settings, traits ?? {});
  return { message: `declares the setting "${taken}", which the runtime uses for every ${kind}`, hint: 'Rename it.' };
}

/** A misspelt name would leave its secret in the clear, or its path unresolved. */
function undeclaredProblem(settings: SettingsSchema, { secrets = [], paths = {} }: Traits): Problem | undefined {
  if (!Array.isArray(secrets))
    return { message: 'gives secrets that are not a list', hint: "Write: secrets: ['name']" };
  for (const [trait, listed] of Object.entries({ secrets, paths: Object.keys(paths) })) {
    for (const name of listed) {
      const stray = undeclaredStep(settings, String(name).split('.'));
      if (!stray) continue;
      const hint = suggestOrList(stray.step, stray.names);
      return { message: `names "${name}" in ${trait}, but declares no such setting`, hint };
    }
  }
  return undefined;
}
