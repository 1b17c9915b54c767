/** The official client is large, so it is an optional peer, loaded on first use. */
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import type * as Kubernetes from '@kubernetes/client-node';
import { ContraflowError, messageOf } from '../../base/errors.js';

export type Library = typeof Kubernetes;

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
export function readKubeconfig(library: Library, file?: string, context?: string): Kubernetes.KubeConfig {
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

export function refusal(message: string, hint?: string): ContraflowError {
  return new ContraflowError('PROVIDER_FAILED', { message, hint });
}
