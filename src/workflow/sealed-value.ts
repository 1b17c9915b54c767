/** A secret as it is stored: `$sealed:KEY:ID:TYPE:DATA`, encrypted with AES-256-GCM under the key of that name. */
import { createCipheriv, createDecipheriv, createHash, createHmac, hkdfSync } from 'node:crypto';

export type Secret = string | number;

const SEALED = /^\$sealed:([\da-f]{12}):([\da-f]{24}):(string|number):([\w-]+)$/;
const CIPHER = 'aes-256-gcm';
const TAG_BYTES = 16;

export interface Sealed {
  text: string;
  keyName: string;
  /** The nonce. It is the same wherever one key seals one value of one setting. */
  id: string;
  type: 'string' | 'number';
  data: string;
}

export function asSealed(value: unknown): Sealed | undefined {
  const [text, keyName, id, type, data] = (typeof value === 'string' && SEALED.exec(value)) || [];
  return text === undefined ? undefined : { text, keyName, id, type: type as Sealed['type'], data };
}

export class SealingKey {
  readonly name: string;
  private readonly forNonces: Buffer;
  private readonly forData: Buffer;

  constructor(readonly bytes: Buffer) {
    const derived = (use: string): Buffer => Buffer.from(hkdfSync('sha256', bytes, '', use, 32));
    this.name = createHash('sha256').update(bytes).digest('hex').slice(0, 12);
    this.forNonces = derived('nonces');
    this.forData = derived('data');
  }

  /** The result depends only on the arguments, so a plan shows whether its value is the one that its file had. */
  seal(secret: Secret, setting: string): string {
    const named = JSON.stringify([setting, secret]);
    const nonce = createHmac('sha256', this.forNonces).update(named).digest().subarray(0, 12);
    const cipher = createCipheriv(CIPHER, this.forData, nonce);
    const data = Buffer.concat([cipher.update(JSON.stringify(secret)), cipher.final(), cipher.getAuthTag()]);
    return ['$sealed', this.name, nonce.toString('hex'), typeof secret, data.toString('base64url')].join(':');
  }

  open({ id, data }: Sealed): Secret {
    const bytes = Buffer.from(data, 'base64url');
    const cipher = createDecipheriv(CIPHER, this.forData, Buffer.from(id, 'hex'), { authTagLength: TAG_BYTES });
    cipher.setAuthTag(bytes.subarray(-TAG_BYTES));
    return JSON.parse(Buffer.concat([cipher.update(bytes.subarray(0, -TAG_BYTES)), cipher.final()]).toString());
  }
}
