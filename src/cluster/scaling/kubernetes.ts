/**
 * Sets the replicas of a StatefulSet or Deployment whose pods are nodes, each under its pod's name.
 * Kubernetes alone picks the pod to remove, and its SIGTERM is what drains that node, so the two cannot differ.
 */

import { createRequire } from 'node:module';
import { dirname, join, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import type * as Kubernetes from '@kubernetes/client-node';
import type { KubeConfig, RequestContext, ResponseContext } from '@kubernetes/client-node';
import { Backoff } from '../../base/backoff.js';
import { ContraflowError, messageOf } from '../../base/errors.js';
import type { KubernetesProviderSpec } from '../../workflow/spec.js';
import type { CountingProvider, ProviderContext } from './providers.js';

const ANSWER_MS = 10_000;
const RETRIES = 4;
/** A conflict, and too many requests. */
const PASSING = [409, 429];
/** Kubernetes cuts the stem of a generated name to this length, and adds five characters of this alphabet. */
const STEM_LENGTH = 58;
const GENERATED = '[bcdfghjklmnpqrstvwxz2456789]';

export class KubernetesProvider implements CountingProvider {
  private readonly kind: 'StatefulSet' | 'Deployment';
  private readonly name: string;

  constructor(
    readonly spec: KubernetesProviderSpec,
    private readonly context: ProviderContext,
    private readonly answerMs: number = ANSWER_MS,
  ) {
    this.kind = spec.statefulSet ? 'StatefulSet' : 'Deployment';
    this.name = (spec.statefulSet ?? spec.deployment) as string;
  }

  async scaleTo(count: number): Promise<void> {
    const { spec, context } = this;
    const library = await loadKubernetes();
    // Read each time, so that a renewed credential needs no restart.
    const file = spec.kubeconfig && resolve(dirname(context.workflowFile), spec.kubeconfig);
    const config = readKubeconfig(library, file, spec.context);
    const namespace = spec.namespace ?? config.getContextObject(config.currentContext)?.namespace ?? 'default';
    const backoff = new Backoff({ firstMs: 100, longestMs: 800 });
    for (let attempt = 0; ; attempt++) {
      try {
        return await this.patch(library, config, namespace, count);
      } catch (error) {
        const passing = error instanceof library.ApiException && PASSING.includes(error.code);
        if (!passing || attempt === RETRIES) throw this.explain(library, config, namespace, error);
        await backoff.wait();
      }
    }
  }

  owns(node: string): boolean {
    const prefix = `${this.name}-`;
    if (!node.startsWith(prefix.slice(0, STEM_LENGTH))) return false;
    if (this.kind === 'StatefulSet') return node.startsWith(prefix) && /^\d+$/.test(node.slice(prefix.length));
    // After the Deployment's name come the hash of its template, a dash, and the pod's own characters.
    const rest = node.slice(Math.min(prefix.length, STEM_LENGTH));
    const cut = node.length === STEM_LENGTH + 5 && new RegExp(`^${GENERATED}{5,15}$`).test(rest);
    return cut || new RegExp(`^${GENERATED}{1,10}-${GENERATED}{5}$`).test(rest);
  }

  /** A merge patch names no version, so the API server itself settles a race with another writer. */
  private async patch(library: Library, config: KubeConfig, namespace: string, replicas: number): Promise<void> {
    const signal = AbortSignal.timeout(this.answerMs);
    const prepare = {
      pre(request: RequestContext) {
        request.setHeaderParam('Content-Type', library.PatchStrategy.MergePatch);
        request.setSignal(signal);
        return new library.Observable(Promise.resolve(request));
      },
      post: (response: ResponseContext) => new library.Observable(Promise.resolve(response)),
    };
    const request = { name: this.name, namespace, body: { spec: { replicas } }, fieldManager: 'contraflow' };
    await config
      .makeApiClient(library.AppsV1Api)
      [`patchNamespaced${this.kind}Scale`](request, { middleware: [prepare] });
  }

  private explain(library: Library, config: KubeConfig, namespace: string, error: unknown): ContraflowError {
    const failed = `The ${this.kind} ${namespace}/${this.name} of the site "${this.context.site}" cannot be scaled`;
    const api = `the Kubernetes API at ${config.getCurrentCluster()?.server}`;
    if (!(error instanceof library.ApiException)) {
      const silent = error instanceof Error && error.name === 'AbortError';
      const cause = silent ? `no answer in ${this.answerMs / 1000} s` : messageOf(error).replace(/^.* reason: /, '');
      return refusal(`${failed}: ${api} cannot be reached (${cause})`);
    }
    const hints: Record<number, string> = {
      401: "The token or certificate is wrong or has expired. Renew the kubeconfig's user.",
      403: `It needs the verb "patch" on ${this.kind.toLowerCase()}s/scale: see deploy/kubernetes/access.yaml.`,
      404: 'Create it, or correct the name or "namespace" of the provider.',
    };
    return refusal(`${failed}: ${api} answered ${error.code}${reasonIn(error.body)}`, hints[error.code]);
  }
}

/** The API server answers with a Status object; a proxy before it may answer with anything. */
function reasonIn(body: unknown): string {
  try {
    const { message } = typeof body === 'string' ? JSON.parse(body) : body;
    return typeof message === 'string' ? `, ${message}` : '';
  } catch {
    return '';
  }
}

/** The official client is large, so it is an optional peer that is loaded on first use. */
type Library = typeof Kubernetes;

const PACKAGE = '@kubernetes/client-node';
/** What the client makes up when it finds no settings at all. */
const GUESSED_SERVER = 'http://localhost:8080';

/** Looks beside Contraflow, then in the current folder, then along NODE_PATH. */
export async function loadKubernetes(places = [import.meta.url, join(process.cwd(), 'index.js')]): Promise<Library> {
  for (const from of places) {
    let entry: string;
    try {
      entry = createRequire(from).resolve(PACKAGE);
    } catch {
      continue;
    }
    return import(pathToFileURL(entry).href);
  }
  // Its version 2 needs Node 22.
  throw refusal(`Kubernetes needs the package ${PACKAGE}, which is not installed`, `Run: npm install ${PACKAGE}@1`);
}

/** With no file: $KUBECONFIG, ~/.kube/config, or else the pod's service account. */
function readKubeconfig(library: Library, file?: string, context?: string): Kubernetes.KubeConfig {
  const config = new library.KubeConfig();
  const subject = file ? `The kubeconfig ${file}` : 'The default kubeconfig';
  try {
    if (file) config.loadFromFile(file);
    else config.loadFromDefault();
  } catch (error) {
    // A YAML error goes on to quote the file, which holds credentials.
    throw refusal(`${subject} cannot be read: ${messageOf(error).split('\n')[0]}`);
  }
  if (!file && config.currentContext === 'loaded-context' && config.getCurrentCluster()?.server === GUESSED_SERVER) {
    const hint = 'Set the provider\'s "kubeconfig", or run this node in a pod with a service account.';
    throw refusal('No kubeconfig and no service account was found', hint);
  }
  if (context) config.setCurrentContext(context);
  const name = config.getCurrentContext();
  if (!config.getContextObject(name)) {
    const known = config.getContexts().map((each) => each.name);
    const hint = known.length > 0 ? `Set the provider's "context" to one of: ${known.join(', ')}` : undefined;
    throw refusal(`${subject} has no ${name ? `context "${name}"` : 'current context'}`, hint);
  }
  if (!config.getCurrentCluster()) throw refusal(`${subject} has no cluster for the context "${name}"`);
  return config;
}

function refusal(message: string, hint?: string): ContraflowError {
  return new ContraflowError('PROVIDER_FAILED', { message, hint });
}
