import { ContraflowError } from '../../errors.js';
import type { ServiceDefinition } from '../../operators/service.js';
import type { SourceSpec } from '../../workflow/spec.js';
import { hfp } from './hfp.js';
import type { Profile, ProfileFactory } from './profile.js';

const profiles = new Map<string, ProfileFactory>([['hfp', hfp]]);

export const profileNames: string[] = [...profiles.keys()];

export function createProfile(name: string, spec: SourceSpec): Profile {
  const factory = profiles.get(name);
  if (factory) return factory(spec);
  throw new ContraflowError('WORKFLOW_INVALID', {
    message: `There is no profile "${name}"`,
    hint: `The profiles are: ${profileNames.join(', ')}.`,
  });
}

export function createAssembler({ profile }: SourceSpec): ServiceDefinition {
  throw new ContraflowError('WORKFLOW_INVALID', `The profile "${profile}" has nothing to assemble`);
}
