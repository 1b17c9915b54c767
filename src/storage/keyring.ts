import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { type Sealed, SealingKey, type Secret } from '../workflow/sealed-value.js';
import type { DocumentStore } from './contracts.js';
import { DocumentFolder } from './documents.js';
import { Damage } from './failures.js';

/** The keys that seal the secrets in plans. They are in the data directory, and never in a backup or in Kafka. */
export class Keyring {
  private readonly keys = new Map<string, SealingKey>();

  private constructor(private readonly documents: DocumentStore) {}

  static async open(dataDir: string): Promise<Keyring> {
    const keyring = new Keyring(await DocumentFolder.open(join(dataDir, 'keys')));
    for (const name of await keyring.documents.names()) {
      // A damaged key is a lost key, which most plans can do without.
      const text = await keyring.documents.get<string>(name).catch((error) => {
        if (!(error instanceof Damage)) throw error;
      });
      if (text) keyring.keys.set(name, new SealingKey(Buffer.from(text, 'base64')));
    }
    if (keyring.keys.size === 0) await keyring.add(new SealingKey(randomBytes(32)));
    return keyring;
  }

  /** The one to seal with. Any would do. */
  get first(): SealingKey {
    return this.keys.values().next().value as SealingKey;
  }

  get(name: string): SealingKey | undefined {
    return this.keys.get(name);
  }

  /** Undefined if its key is not here. */
  readonly open = (sealed: Sealed): Secret | undefined => this.keys.get(sealed.keyName)?.open(sealed);

  async add(key: SealingKey): Promise<void> {
    await this.documents.put(key.name, key.bytes.toString('base64'));
    this.keys.set(key.name, key);
  }
}
