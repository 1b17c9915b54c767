/** A client's `tls` settings, and what Node makes of them. */
import { readFileSync } from 'node:fs';
import { isIP } from 'node:net';
import type { ConnectionOptions } from 'node:tls';
import { ContraflowError, type ErrorCode, messageOf } from '../base/errors.js';
import { flag, mapping, type Schema, text } from '../workflow/schema/values.js';
import type { Traits } from '../workflow/spec.js';

/** `ca`, `cert` and `key` are paths of PEM files. */
export interface TlsSpec {
  ca?: string;
  cert?: string;
  key?: string;
  servername?: string;
  rejectUnauthorized?: boolean;
}

const pemFile = text('the path of a PEM file').optional();
export const tlsSettings: Schema<TlsSpec> = mapping(
  { ca: pemFile, cert: pemFile, key: pemFile, servername: text().optional(), rejectUnauthorized: flag.optional() },
  (given, refuse) => {
    if (given.cert && !given.key) refuse('is missing', 'A client certificate needs its private key.', ['key']);
    if (given.key && !given.cert) refuse('is missing', 'A private key needs its client certificate.', ['cert']);
  },
);

export const TLS_PATHS: Traits['paths'] = { 'tls.ca': 'tls', 'tls.cert': 'tls', 'tls.key': 'tls' };

/** Throws, with `code`, if a file cannot be used. */
export async function tlsOptions(tls: TlsSpec, url: URL, code: ErrorCode): Promise<ConnectionOptions> {
  const { createSecureContext } = await import('node:tls');
  const host = url.hostname.replace(/^\[|\]$/g, '');
  const pem = (setting: 'ca' | 'cert' | 'key'): string | undefined => {
    const file = tls[setting];
    if (file === undefined) return undefined;
    const text = readFileSync(file, 'utf8');
    if (!text.includes('-----BEGIN ')) throw new Error(`tls.${setting}, ${file}, is not a PEM file`);
    return text;
  };
  try {
    return {
      secureContext: createSecureContext({ ca: pem('ca'), cert: pem('cert'), key: pem('key') }),
      servername: tls.servername ?? (isIP(host) ? undefined : host),
      rejectUnauthorized: tls.rejectUnauthorized ?? true,
    };
  } catch (cause) {
    throw new ContraflowError(code, `Cannot load the files under \`tls\`: ${messageOf(cause)}`, { cause });
  }
}
