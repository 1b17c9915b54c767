/** Which certificate a command accepts from a runtime. */
import type { RequestOptions } from 'node:https';
import { ContraflowError, messageOf } from '../base/errors.js';

export interface Trust {
  /** The path of a PEM file, used in place of the system's authorities. */
  ca?: string;
  /** The very certificate that a local runtime serves. It need not name the address at which it is reached. */
  pinned?: string;
}

export async function tlsOptions({ ca, pinned }: Trust): Promise<RequestOptions> {
  if (pinned !== undefined) {
    const { X509Certificate } = await import('node:crypto');
    const { raw } = new X509Certificate(pinned);
    const options = { ca: pinned, allowPartialTrustChain: true };
    const other = new Error('it is not the certificate that the runtime noted in its data directory');
    return { ...options, checkServerIdentity: (_host, served) => (served.raw.equals(raw) ? undefined : other) };
  }
  if (ca === undefined) return {};
  const { readPem } = await import('../base/listening.js');
  try {
    return { ca: readPem(ca, 'CERTIFICATE') };
  } catch (error) {
    throw new ContraflowError('BAD_REQUEST', `Cannot use --ca or CONTRAFLOW_CA: ${messageOf(error)}`);
  }
}
