import { ContraflowError } from '../../errors.js';
import type { ProviderSpec } from '../../workflow/provider-spec.js';
import { KubernetesProvider } from './kubernetes.js';
import type { Provider, ProviderContext } from './provider.js';

/** It contacts nothing: a provider connects at its first call. */
export function openProvider(spec: ProviderSpec, context: ProviderContext): Provider {
  switch (spec.type) {
    case 'kubernetes':
      return new KubernetesProvider(spec, context);
    default:
      throw new ContraflowError('WORKFLOW_INVALID', { message: `"${context.site}" has an unknown provider` });
  }
}
