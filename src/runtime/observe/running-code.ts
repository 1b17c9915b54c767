/** A service's running code and params, for a person to read. */

import { readFile } from 'node:fs/promises';
import { decodeText } from '../../base/encoding.js';
import { ContraflowError } from '../../base/errors.js';
import { hider, holdsSecret, redactStored } from '../../base/redaction.js';
import type { Plan } from '../../workflow/plan.js';
import { secretsAt, secretsOf } from '../../workflow/secrets.js';
import { named } from '../../workflow/suggest.js';
import { type Bundle, type BundleStore, bundleHash } from '../modules/bundle.js';
import { compileService } from '../modules/compile.js';
import type { RunningCode } from '../public/handles.js';

const HIDDEN = '***';
/** A text in quotes, with the name that it is given or compared to. */
const LITERAL =
  /(?:['"]?\b([\w$-]{1,80})['"]?(?:\s*:\s*string)?\s*(?::|=+|\?\?|\|\|)\s*)?(['"`])((?:\\.|(?!\2)[^\\\n])*)\2/g;

const PRIVATE_KEY = /(?<=BEGIN [A-Z ]{0,20}PRIVATE KEY-----)[\s\S]*?(?=-----END)/g;

export async function runningCode(
  plan: Plan,
  service: string,
  store: BundleStore,
  ofPrevious = false,
): Promise<RunningCode> {
  const deployment = named('service', service, plan.deployments);
  const { previous } = deployment;
  const shown = ofPrevious ? previous : { ...plan.spec.services[service], ...deployment };
  if (!shown) throw new ContraflowError('NOT_FOUND', `"${service}" has no version before ${deployment.version}`);
  const { version, bundle: hash, use, params } = shown;
  const bundle = await store.get(hash);
  const { sql } = bundle;
  const hasOwnCode = use === undefined && bundle.code !== '';
  return {
    version,
    previous: ofPrevious ? undefined : previous?.version,
    use,
    file: sql?.file ?? (hasOwnCode ? bundle.file : undefined),
    sql: sql && shownText(sql.text),
    source: hasOwnCode ? await sourceOf(bundle) : undefined,
    params: shownParams(params),
  };
}

/** A bundle does not hold its source. The file is shown only if it still compiles to what runs. */
async function sourceOf({ sql, query, ...bundle }: Bundle): Promise<RunningCode['source']> {
  const onDisk = await Promise.all([compileService({ module: bundle.file }), readFile(bundle.file)]).catch(() => {});
  const isCurrent = onDisk && bundleHash(onDisk[0]) === bundleHash(bundle);
  return { text: shownText(isCurrent ? decodeText(onDisk[1]) : bundle.code), compiled: !isCurrent };
}

/** Besides the secrets that are known, it hides each text that would be one as a param of that name. */
function shownText(text: string): string {
  return redactStored(text)
    .replace(PRIVATE_KEY, HIDDEN)
    .replace(LITERAL, (whole: string, name = '', quote: string, value: string) => {
      const secrets = secretsAt(['services', '', 'params', name], value);
      const shown = value !== '' && secrets.includes(value.trim()) ? HIDDEN : hider(secrets)(value);
      return whole.slice(0, -value.length - 1) + shown + quote;
    });
}

/** What came from a variable is hidden too, since only the service knows whether it is a secret. */
function shownParams(params: Record<string, unknown>): Record<string, unknown> {
  const secrets = new Set(secretsOf(params, ['services', '', 'params']));
  const hide = hider(secrets);
  return JSON.parse(JSON.stringify(params), (_name, value: unknown) => {
    if (typeof value === 'number') return secrets.has(String(value)) ? HIDDEN : value;
    if (typeof value !== 'string' || value === '') return value;
    const shown = hide(redactStored(value));
    // A secret of under four characters is known only as a whole value.
    return shown === value && (secrets.has(value.trim()) || holdsSecret(value)) ? HIDDEN : shown;
  });
}
