import { ContraflowError } from '../../base/errors.js';
import { PROFILES } from '../../workflow/profiles.js';
import type { SourceSpec } from '../../workflow/spec.js';
import { flespi } from './flespi.js';
import { gtfsRealtime } from './gtfs-rt.js';
import { hfp } from './hfp.js';
import { owntracks } from './owntracks.js';
import { ovms, teslamate } from './parts.js';
import type { Profile, ProfileFactory } from './profile.js';
import { teltonika } from './teltonika.js';
import { traccar } from './traccar.js';

type ProfileName = keyof typeof PROFILES;

const factories: Record<ProfileName, ProfileFactory> = {
  hfp,
  owntracks,
  traccar,
  teltonika,
  flespi,
  teslamate,
  ovms,
  'gtfs-rt': gtfsRealtime,
};

export function createProfile(name: string, spec: SourceSpec): Profile {
  if (Object.hasOwn(factories, name)) return factories[name as ProfileName](spec);
  throw new ContraflowError('WORKFLOW_INVALID', {
    message: `There is no profile "${name}"`,
    hint: `The profiles are: ${Object.keys(PROFILES).join(', ')}.`,
  });
}
