import { isDeepStrictEqual } from 'node:util';
import { openPlan, type PlanWithFile, sealPlan, withoutKey } from '../workflow/sealed-plan.js';
import type { WorkflowSpec } from '../workflow/spec.js';
import type { DocumentStore } from './contracts.js';
import type { Keyring } from './keyring.js';

const nameOf = ({ plan }: PlanWithFile): string => String(plan.revision).padStart(10, '0');

/** A workflow's plans on disk, where their secrets are sealed. */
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
