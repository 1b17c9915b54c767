/** A workflow's plans on disk, and the keys that seal their secrets. */

import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import {
  openPlan,
  type PlanWithFile,
  type Sealed,
  SealingKey,
  type Secret,
  sealPlan,
  withoutKey,
} from '../workflow/sealed-plan.js';
import type { WorkflowSpec } from '../workflow/spec.js';
import type { DocumentStore } from './contracts.js';
import { DocumentFolder } from './documents.js';
import { Damage } from './failures.js';

const nameOf = ({ plan }: PlanWithFile): string => String(plan.revision).padStart(10, '0');

export class PlanDocuments<Stored extends PlanWithFile> {
  constructor(
    private readonly documents: DocumentStore,
    private readonly keys: Keyring,
  ) {}

  /** Oldest first. Any that holds a secret in the clear, or under a key that is lost, is written again. */
  async load(file: WorkflowSpec): Promise<Stored[]> {
    const { keys } = this;
    const found = await this.sealed();
    const plans = found.map((stored) => {
      const recover = withoutKey(stored, file, process.env);
      return openPlan(stored, (sealed, path) => keys.open(sealed) ?? recover(sealed, path));
    });
    for (const [index, plan] of plans.entries()) {
      if (!isDeepStrictEqual(sealPlan(plan, keys.first), found[index])) await this.put(plan);
    }
    return plans;
  }

  /** Oldest first, with nothing written. A secret whose key is lost stays sealed. */
  async read(): Promise<Stored[]> {
    return (await this.sealed()).map((stored) => openPlan(stored, this.keys.open));
  }

  put(stored: Stored): Promise<void> {
    return this.documents.put(nameOf(stored), sealPlan(stored, this.keys.first));
  }

  delete(stored: Stored): Promise<void> {
    return this.documents.delete(nameOf(stored));
  }

  private async sealed(): Promise<Stored[]> {
    const names = (await this.documents.names()).filter((name) => /^\d+$/.test(name)).sort();
    return (await Promise.all(names.map((name) => this.documents.get<Stored>(name)))) as Stored[];
  }
}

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
