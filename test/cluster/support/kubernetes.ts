/**
 * A real etcd, kube-apiserver and kube-controller-manager on loopback, from scripts/install-kubernetes.sh.
 * Pods are made and removed by Kubernetes' own controllers, but no kubelet runs them.
 */
import { type ChildProcess, spawn } from 'node:child_process';
import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { AppsV1Api, CoreV1Api, KubeConfig, type KubernetesObject, KubernetesObjectApi } from '@kubernetes/client-node';
import { parseAllDocuments } from 'yaml';
import { freePort, until } from '../../support/scratch.js';
import { tools } from './broker.js';

const home = join(tools, 'kubernetes-1.34');
export const noKubernetes = !existsSync(join(home, 'installed')) && !process.env.CONTRAFLOW_REQUIRE_DATA;
if (noKubernetes) console.warn('The Kubernetes tests are skipped: run scripts/install-kubernetes.sh');

/** The objects of a file in deploy/kubernetes. */
export function manifests(name: string) {
  const text = readFileSync(new URL(`../../../deploy/kubernetes/${name}`, import.meta.url), 'utf8');
  return parseAllDocuments(text).map((document) => document.toJS());
}

export type Kubernetes = Awaited<ReturnType<typeof startKubernetes>>;

export async function startKubernetes() {
  const folder = mkdtempSync(join(tmpdir(), 'contraflow-kubernetes-'));
  const write = (name: string, text: string) => {
    writeFileSync(join(folder, name), text);
    return join(folder, name);
  };
  const children: ChildProcess[] = [];
  let log = '';
  const launch = (program: string, flags: Record<string, string | number | boolean>) => {
    const args = Object.entries(flags).map(([name, value]) => `--${name}=${value}`);
    const child = spawn(join(home, 'bin', program), args, { env: {}, stdio: ['ignore', 'ignore', 'pipe'] });
    child.stderr.on('data', (chunk) => {
      log = (log + chunk).slice(-4000);
    });
    process.once('exit', () => child.kill('SIGKILL'));
    children.push(child);
  };
  const stop = async () => {
    await Promise.all(children.map((child) => child.kill('SIGKILL') && once(child, 'exit')));
    rmSync(folder, { recursive: true, force: true });
  };

  const [store, peer, port] = await Promise.all([freePort(), freePort(), freePort()]);
  const [storeUrl, peerUrl] = [store, peer].map((number) => `http://127.0.0.1:${number}`);
  const server = `https://127.0.0.1:${port}`;
  const authority = join(folder, 'apiserver.crt');
  const kubeconfig = (token: string, namespace?: string, cluster: object = {}) =>
    write(
      `${randomUUID()}.kubeconfig`,
      JSON.stringify({
        apiVersion: 'v1',
        kind: 'Config',
        clusters: [{ name: 'test', cluster: { server, 'certificate-authority': authority, ...cluster } }],
        users: [{ name: 'test', user: { token } }],
        contexts: [{ name: 'test', context: { cluster: 'test', user: 'test', namespace } }],
        'current-context': 'test',
      }),
    );

  const token = randomUUID();
  const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const signingKey = write('accounts.key', privateKey.export({ type: 'sec1', format: 'pem' }).toString());
  launch('etcd', {
    'data-dir': join(folder, 'etcd'),
    'listen-client-urls': storeUrl,
    'advertise-client-urls': storeUrl,
    'listen-peer-urls': peerUrl,
    'initial-advertise-peer-urls': peerUrl,
    'initial-cluster': `default=${peerUrl}`,
  });
  launch('kube-apiserver', {
    'etcd-servers': storeUrl,
    'bind-address': '127.0.0.1',
    'advertise-address': '127.0.0.1',
    'endpoint-reconciler-type': 'none',
    'secure-port': port,
    'cert-dir': folder,
    'token-auth-file': write('tokens.csv', `${token},admin,admin,system:masters\n`),
    'authorization-mode': 'RBAC',
    'service-account-issuer': server,
    'service-account-key-file': signingKey,
    'service-account-signing-key-file': signingKey,
    'service-cluster-ip-range': '10.0.0.0/24',
    // It would delay reads, since this etcd is too old to tell it how fresh it is.
    'watch-cache': false,
  });

  const adminFile = kubeconfig(token);
  const admin = new KubeConfig();
  admin.loadFromFile(adminFile);
  const [core, apps] = [admin.makeApiClient(CoreV1Api), admin.makeApiClient(AppsV1Api)];
  const objects = KubernetesObjectApi.makeApiClient(admin);
  await until(() => {
    if (children.some(({ exitCode }) => exitCode !== null)) throw new Error(`Kubernetes did not start:\n${log}`);
    return core.readNamespace({ name: 'default' }).catch(() => undefined);
  }).catch((error) => stop().then(() => Promise.reject(error)));
  launch('kube-controller-manager', {
    kubeconfig: adminFile,
    controllers: 'statefulset,deployment,replicaset',
    'leader-elect': false,
    'secure-port': 0,
  });

  /** A namespace of its own with the objects in it, and a kubeconfig for its service account `contraflow`. */
  const install = async (specs: KubernetesObject[]) => {
    const namespace = `test-${randomUUID().slice(0, 8)}`;
    await core.createNamespace({ body: { metadata: { name: namespace } } });
    for (const spec of specs) await objects.create({ ...spec, metadata: { ...spec.metadata, namespace } });
    const { status } = await core.createNamespacedServiceAccountToken({
      namespace,
      name: 'contraflow',
      body: { spec: { audiences: [server] } },
    });
    const pods = async () => (await core.listNamespacedPod({ namespace })).items;
    const podNames = async () => (await pods()).map(({ metadata }) => metadata?.name as string).sort();
    return { namespace, kubeconfig: kubeconfig(status?.token as string, namespace), pods, podNames };
  };
  return { server, core, apps, objects, kubeconfig, install, stop };
}
