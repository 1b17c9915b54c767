import type { ProviderSpec } from '../../workflow/spec.js';
import { CommandProvider } from './command.js';
import { KubernetesProvider } from './kubernetes.js';
import { ProcessProvider } from './process.js';
import type { Provider, ProviderContext } from './provider.js';

/** It contacts nothing: a provider connects at its first call. */
export function openProvider(spec: ProviderSpec, context: ProviderContext): Provider {
  switch (spec.type) {
    case 'process':
      return new ProcessProvider(spec, context);
    case 'command':
      return new CommandProvider(spec, context);
    case 'kubernetes':
      return new KubernetesProvider(spec, context);
  }
}
