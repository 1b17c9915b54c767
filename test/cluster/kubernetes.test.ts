import '../../src/app/connectors.js';
import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { basename, dirname, join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { KubernetesProvider, loadKubernetes } from '../../src/cluster/scaling/kubernetes.js';
import type { CountingProvider } from '../../src/cluster/scaling/providers.js';
import { openProvider } from '../../src/cluster/scaling/provisioner.js';
import { silentLogger } from '../../src/telemetry/logger.js';
import { scratch, until } from '../support/scratch.js';
import { counter } from '../support/services.js';
import { balanced, clusterProject, readTopic } from './support/cluster.js';
import { type Kubernetes, manifests, noKubernetes, startKubernetes } from './support/kubernetes.js';

const name = 'contraflow-burst';
const base = { type: 'kubernetes', slots: 16, timeout: 60_000 } as const;
const contextAt = (folder: string) => ({
  site: 'burst',
  workflowFile: join(folder, 'fleet.yaml'),
  dataDir: folder,
  log: silentLogger,
});
/** It names the kubeconfig as a workflow beside it would. */
const providerOf = (file: string, spec: object = { statefulSet: name }) =>
  openProvider({ ...base, kubeconfig: basename(file), ...spec }, contextAt(dirname(file))) as CountingProvider;

const lookUp = `import { defineService, mapAsync } from 'contraflow';
export default defineService({ pipeline: (fixes$) => fixes$.pipe(mapAsync(async (fix) => fix, { concurrency: 1 })) });`;

test('without the client, the error gives the command that installs it', async () => {
  await expect(loadKubernetes([join(scratch(), 'index.js')])).rejects.toThrow('npm install @kubernetes/client-node@1');
});

describe.skipIf(noKubernetes)('on a real control plane', () => {
  let kubernetes: Kubernetes;
  beforeAll(async () => {
    kubernetes = await startKubernetes();
  }, 120_000);
  afterAll(() => kubernetes?.stop());

  /** The shipped manifests. RBAC takes a moment to learn of a new binding. */
  const installExample = async () => {
    const site = await kubernetes.install([...manifests('access.yaml'), ...manifests('nodes.yaml')]);
    await until(() => succeeds(providerOf(site.kubeconfig).scaleTo(0)));
    return site;
  };
  const succeeds = (call: Promise<void>) => call.then(() => true).catch(() => false);

  test('the gateway manifests give one pod, with a disk of its own, behind the service', async () => {
    const { core, objects } = kubernetes;
    const namespace = 'gateway';
    await core.createNamespace({
      body: { metadata: { name: namespace, labels: { 'pod-security.kubernetes.io/enforce': 'restricted' } } },
    });
    // The controller that makes this account is not running.
    await core.createNamespacedServiceAccount({ namespace, body: { metadata: { name: 'default' } } });
    const specs = manifests('gateway.yaml');
    for (const spec of specs) await objects.create({ ...spec, metadata: { ...spec.metadata, namespace } });
    const { selector = {} } = (await core.readNamespacedService({ namespace, name: 'contraflow-gateway' })).spec ?? {};
    const pod = await until(async () => (await core.listNamespacedPod({ namespace })).items[0]);
    expect(pod.metadata).toMatchObject({ name: 'contraflow-gateway-0', labels: selector });
    const claims = (await core.listNamespacedPersistentVolumeClaim({ namespace })).items;
    expect(claims.map(({ metadata }) => metadata?.name)).toEqual(['data-contraflow-gateway-0']);
  });

  test('it scales the example StatefulSet with the example Role, and knows its pods', async () => {
    const { kubeconfig, podNames } = await installExample();
    const provider = providerOf(kubeconfig);
    for (const ordinals of [[0, 1, 2], [0], []]) {
      await provider.scaleTo(ordinals.length);
      await until(async () => (await podNames()).length === ordinals.length + 2);
      const pods = await podNames();
      expect(pods.filter((pod) => provider.owns(pod))).toEqual(ordinals.map((at) => `${name}-${at}`));
      expect(pods.filter((pod) => !provider.owns(pod))).toEqual(['contraflow-home-0', 'contraflow-home-1']);
    }
    for (const other of [name, `${name}-eu-0`, `${name}-1-0`, `old-${name}-0`])
      expect(provider.owns(other)).toBe(false);
  });

  test('it scales Deployments, and tells their pods apart even where Kubernetes cuts the names', async () => {
    const names = ['edge', 'edge-west', 'a'.repeat(47), 'b'.repeat(52), 'c'.repeat(63)];
    const [account, role, binding] = manifests('access.yaml');
    role.rules[0] = { ...role.rules[0], resources: ['deployments/scale'], resourceNames: names };
    const { template } = manifests('nodes.yaml')[2].spec;
    const deployments = names.map((set) => ({
      apiVersion: 'apps/v1',
      kind: 'Deployment',
      metadata: { name: set },
      spec: {
        replicas: 0,
        selector: { matchLabels: { set } },
        template: { ...template, metadata: { labels: { set } } },
      },
    }));
    const { kubeconfig, pods } = await kubernetes.install([account, role, binding, ...deployments]);
    const providers = names.map((deployment) => providerOf(kubeconfig, { deployment }));
    await until(() => succeeds(providers[0].scaleTo(0)));
    for (const count of [2, 1]) {
      for (const provider of providers) await provider.scaleTo(count);
      await until(async () => (await pods()).length === count * names.length);
      for (const { metadata } of await pods()) {
        const owners = names.filter((_, at) => providers[at].owns(metadata?.name as string));
        expect(owners, metadata?.name).toEqual([metadata?.labels?.set]);
      }
    }
  });

  test('racing writers of the same object neither fail it nor lose their own changes', async () => {
    const { kubeconfig, namespace } = await installExample();
    const keys = Array.from({ length: 20 }, (_, at) => `note-${at}`);
    const annotate = (key: string) =>
      kubernetes.objects.patch({
        apiVersion: 'apps/v1',
        kind: 'StatefulSet',
        metadata: { name, namespace, annotations: { [key]: 'kept' } },
      });
    const provider = providerOf(kubeconfig);
    for (const count of [1, 2, 3, 4]) {
      await Promise.all([provider.scaleTo(count), ...keys.slice(count * 5 - 5, count * 5).map(annotate)]);
    }
    const { spec, metadata } = await kubernetes.apps.readNamespacedStatefulSet({ name, namespace });
    expect(spec?.replicas).toBe(4);
    expect(Object.keys(metadata?.annotations ?? {}).sort()).toEqual(keys.sort());
  });

  test('a refusal names the object, the cause and the remedy', async () => {
    const { kubeconfig, namespace } = await installExample();
    const refused = (file: string, spec?: object) => expect(providerOf(file, spec).scaleTo(1)).rejects;
    await refused(kubeconfig, { statefulSet: 'contraflow-home' }).toThrow(
      /StatefulSet test-\w+\/contraflow-home of the site "burst".*403.*serviceaccount.*\n.*"patch" on statefulsets\/scale/,
    );
    await refused(kubeconfig, { statefulSet: name, namespace: 'other' }).toThrow(/other\/contraflow-burst.*403/);
    await refused(kubernetes.kubeconfig('expired')).toThrow(/default\/contraflow-burst.*401.*\n.*has expired/);
    await refused(kubernetes.kubeconfig('any', namespace, { 'certificate-authority': undefined })).toThrow(
      /cannot be reached \(.*certificate/,
    );
    await refused(kubeconfig, { statefulSet: name, context: 'tset' }).toThrow(/no context "tset"\n.*one of: test/);
    await kubernetes.apps.deleteNamespacedStatefulSet({ name, namespace });
    await refused(kubeconfig).toThrow(/404.*"contraflow-burst" not found\n.*Create it/);
  });

  test('the scheduler gets a pod when a pool outgrows home, and gives it back with nothing lost', async () => {
    const { kubeconfig, podNames } = await installExample();
    const project = clusterProject(
      {
        cluster: {
          partitions: 2,
          providers: { burst: { type: 'kubernetes', statefulSet: name, slots: 2, kubeconfig } },
        },
        scheduling: { sites: { home: { slots: 2 }, burst: { slots: 2, price: 0.001 } } },
        sources: { in: { type: 'http' } },
        services: {
          lookup: { from: ['in'], module: './look-up.ts', replicas: 1 },
          count: { from: ['lookup'], module: './count.ts' },
        },
        sinks: { out: { from: ['count'], type: 'kafka', topic: '$PREFIX.out', key: 'vehicle' } },
      },
      { 'look-up.ts': lookUp, 'count.ts': counter(1) },
    );
    const home = await project.start('contraflow-home-0', ['--site', 'home', '--slots', '2']);
    await balanced(home, 1);
    const out = await readTopic(project.brokers, `${project.prefix}.out`);
    const vehicles = Array.from({ length: 10 }, (_, at) => `bus-${at}`);
    let rounds = 0;
    const send = async () => {
      await home.ingest(
        'fleet',
        'in',
        vehicles.map((vehicle) => ({ vehicle })),
      );
      rounds++;
    };
    const scale = async (replicas: number) => {
      const { code, stderr } = await home.cli(['scale', 'lookup', String(replicas)]);
      expect(code, stderr).toBe(0);
    };
    const burstPods = async () => (await podNames()).filter((pod) => pod.startsWith(name));
    await send();

    // The test is the kubelet: it starts a node for the pod that appears, and sends SIGTERM when the pod goes.
    await scale(3);
    const pod = await home.waitFor(async () => (await burstPods())[0]);
    const node = await project.start(pod, ['--site', 'burst', '--slots', '2']);
    expect((await balanced(home, 2)).nodes).toMatchObject([{ name: `${name}-0`, site: 'burst' }, { site: 'home' }]);
    await send();
    await home.waitFor(() => out.length >= rounds * vehicles.length);
    expect(await burstPods()).toEqual([pod]);

    await scale(1);
    await home.waitFor(async () => (await burstPods()).length === 0);
    // Only Kubernetes ends it: had it left by itself, a kubelet would have started it again.
    expect(node.child.exitCode).toBeNull();
    await send();
    const [{ code }] = await Promise.all([node.stop(), send()]);
    expect(code).toBe(0);
    await balanced(home, 1);
    await send();
    await home.waitFor(() => out.length >= rounds * vehicles.length);
    for (const vehicle of vehicles) {
      expect(out.filter(({ key }) => key === vehicle).map(({ value }) => value.n)).toEqual([1, 2, 3, 4, 5]);
    }
  });
});

describe('with an API that misbehaves', () => {
  const providerAt = async (listener: RequestListener, answerMs?: number) => {
    const server = createServer(listener).listen(0, '127.0.0.1');
    await once(server, 'listening');
    const close = () => server.close().closeAllConnections();
    onTestFinished(close);
    const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
    const config = `clusters: [{ name: c, cluster: { server: "${url}", insecure-skip-tls-verify: true } }]
contexts: [{ name: c, context: { cluster: c } }]
current-context: c`;
    const spec = { ...base, statefulSet: name, kubeconfig: 'config' };
    return { provider: new KubernetesProvider(spec, contextAt(scratch({ config })), answerMs), close, url };
  };

  test('a conflict or a request to slow down is retried, five times in all', async () => {
    const answers = [409, 429, 200, 409, 409, 409, 409, 409, 200];
    const { provider } = await providerAt((_, response) =>
      response.writeHead(answers.shift() as number, { 'content-type': 'application/json' }).end('{}'),
    );
    await provider.scaleTo(1);
    expect(answers).toHaveLength(6);
    await expect(provider.scaleTo(2)).rejects.toThrow('answered 409');
    expect(answers).toEqual([200]);
  });

  test('one that is silent or gone is named', async () => {
    const { provider, close, url } = await providerAt(() => {}, 500);
    await expect(provider.scaleTo(1)).rejects.toThrow(`${url} cannot be reached (no answer in 0.5 s)`);
    close();
    await expect(provider.scaleTo(1)).rejects.toThrow(`${url} cannot be reached (connect ECONNREFUSED`);
  });

  test('a kubeconfig that is missing, empty or broken is named, and never quoted', async () => {
    const folder = scratch({ empty: '', bare: 'kind: Config', broken: 'users:\n- user: { token: hunter2\n- name: x' });
    for (const file of ['missing', 'empty', 'bare', 'broken'].map((each) => join(folder, each))) {
      const error = await providerOf(file).scaleTo(1).catch(String);
      expect(error).toContain(`The kubeconfig ${file} `);
      expect(error).not.toContain('hunter2');
    }
  });
});
