/** The rule: a promotion deploys the version whose report the caller saw, and is refused if that is in doubt. */
import { randomBytes } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { ContraflowError } from '../../base/errors.js';
import type { Deployment, Plan } from '../../workflow/plan.js';
import type { CompiledCode } from '../modules/bundle.js';
import { bundleHash } from '../modules/bundle.js';

const KEPT_PER_SERVICE = 8;
/** For so long, a shadow that is out of date may still be the one that a caller means. */
const OUTDATED_KEPT_MS = 24 * 3_600_000;

export interface FinishedShadow {
  id: string;
  service: string;
  code: CompiledCode;
  /** Only those that the caller gave. The running version's may hold secrets. */
  params: Record<string, unknown>;
  version: string;
  /** The `codeRevision` of the version that it was compared with. */
  against: number;
  /** When it finished, in epoch milliseconds. */
  at: number;
}

export interface ShadowStore {
  list(): FinishedShadow[];
  /** `undefined` deletes it. */
  put(id: string, shadow: FinishedShadow | undefined): Promise<void>;
}

function inMemory(): ShadowStore {
  const shadows = new Map<string, FinishedShadow>();
  return {
    list: () => [...shadows.values()],
    put: async (id, shadow) => void (shadow ? shadows.set(id, shadow) : shadows.delete(id)),
  };
}

export class FinishedShadows {
  constructor(private readonly store: ShadowStore = inMemory()) {}

  /** Gives its id. The same code and params keep the id that they have. */
  async add(shadow: Omit<FinishedShadow, 'id' | 'at'>, { deployments }: Plan): Promise<string> {
    const content = ({ code, params }: typeof shadow): unknown => [bundleHash(code.bundle), params];
    const earlier = this.of(shadow.service);
    const same = earlier.find((other) => isDeepStrictEqual(content(other), content(shadow)));
    const [id, at] = [same?.id ?? randomBytes(4).toString('hex'), Date.now()];
    const surplus = earlier.filter((other) => other !== same).slice(KEPT_PER_SERVICE - 1);
    const expired = this.store
      .list()
      .filter((old) => old.against !== deployments[old.service]?.codeRevision && at - old.at > OUTDATED_KEPT_MS);
    for (const old of [...surplus, ...expired]) await this.forget(old.id);
    await this.store.put(id, { ...shadow, id, at });
    return id;
  }

  /** With no id, there must be only one. */
  choose(service: string, id: string | undefined, { codeRevision }: Deployment): FinishedShadow {
    const found = this.of(service).filter((shadow) => id === undefined || shadow.id === id);
    if (found.length > 1) {
      const list = found.map(({ id, version, code, at }) => {
        return `${id} (version ${version} of ${code.origin.use ?? code.origin.module}, ${new Date(at).toISOString()})`;
      });
      throw new ContraflowError('CHANGE_REFUSED', {
        message: `${found.length} versions of "${service}" have been shadowed: ${list.join(', ')}`,
        hint: 'Pass --shadow with the id from the report that you saw.',
      });
    }
    if (found[0]?.against === codeRevision) return found[0];
    const missing =
      id === undefined ? `no shadow of "${service}" has finished` : `"${service}" has no shadow "${id}" to promote`;
    throw new ContraflowError('CHANGE_REFUSED', {
      message: found[0] ? `"${service}" has changed since its shadow ran` : missing,
      hint: 'Deploy with --shadow, then promote.',
    });
  }

  forget(id: string): Promise<void> {
    return this.store.put(id, undefined);
  }

  /** Newest first. */
  private of(service: string): FinishedShadow[] {
    return this.store
      .list()
      .filter((shadow) => shadow.service === service)
      .sort((a, b) => b.at - a.at);
  }
}
